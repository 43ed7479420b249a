/* Zip archives, and so .npz files. */
#ifndef EFS_FORMAT_ZIP_H
#define EFS_FORMAT_ZIP_H

#include "cache/format/builder.h"
#include "cache/format/format.h"

/* Returns 1 if the container ends as a zip does, 0 if not, or the reader's error. */
int efs_zip_recognise(struct efs_reader *reader, struct efs_error *err);

/* Adds every member, or fails. If it is the builder that failed, *err is not set. */
int efs_zip_index(const struct efs_indexing *job, struct efs_builder *b, struct efs_error *err);

/* Places to go on inflating large members from. Any thread. */
struct efs_zip_streams;

/* NULL without memory. */
struct efs_zip_streams *efs_zip_streams_new(uint64_t budget_bytes);
void efs_zip_streams_free(struct efs_zip_streams *streams);

/* For EFS_CODEC_ZIP. */
int efs_zip_scratch_bytes(const struct efs_decoding *job, uint64_t *bytes, struct efs_error *err);
int efs_zip_decode(struct efs_zip_streams *streams, const struct efs_decoding *job,
                   struct efs_error *err);

#endif
