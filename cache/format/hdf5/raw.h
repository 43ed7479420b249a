/* Reading the container's own structures, for what libhdf5 does not tell: where things are.
 *
 * An address counts from the end of the user block, as in the file. Failures are the file's fault,
 * and their texts give the cause and the remedy. */
#ifndef EFS_FORMAT_HDF5_RAW_H
#define EFS_FORMAT_HDF5_RAW_H

#include "cache/format/hdf5/job.h"
#include "cache/util/buffer.h"

#define EFS_H5_REMEDY "check the file with h5dump, or copy it again"
#define EFS_H5_NOWHERE UINT64_MAX
#define EFS_H5_CHECKSUM_BYTES 4
#define EFS_H5_SIGNATURE_BYTES 4

#define efs_h5_damaged(err, what)                                                                  \
    efs_fail((err), -EBADMSG, "its %s is damaged; " EFS_H5_REMEDY, (what))
#define efs_h5_no_memory(err)                                                                      \
    efs_fail((err), -ENOMEM, "reading it takes more memory than is allowed; raise --memory")

/* For buffers that the bound on the job's memory keeps in check. */
#define EFS_H5_BUFFER ((struct efs_buffer){.limit = SIZE_MAX / 4})

/* Takes little-endian fields off the front of some bytes. Past their end it gives zeros. */
struct efs_h5_cursor {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

/* NULL past the end. */
const uint8_t *efs_h5_take_bytes(struct efs_h5_cursor *c, uint64_t length);
uint64_t efs_h5_take(struct efs_h5_cursor *c, size_t width);
/* EFS_H5_NOWHERE for the undefined address, and for no other. */
uint64_t efs_h5_take_address(const struct efs_h5_job *job, struct efs_h5_cursor *c);

void efs_h5_store(uint8_t *at, uint64_t value, size_t width);
void efs_h5_append_number(struct efs_buffer *b, uint64_t value, size_t width);

uint32_t efs_h5_checksum(const void *bytes, size_t length);
/* Makes the last four bytes the checksum of the others. */
void efs_h5_seal(void *bytes, size_t length);

/* Sets `super` and `user_block_bytes`. */
int efs_h5_read_superblock(struct efs_h5_job *job, struct efs_error *err);

void efs_h5_expect(struct efs_h5_job *job, uint64_t address, uint64_t length);

struct efs_h5_block {
    const char *what;      /* what it is a part of, for messages */
    const char *signature; /* or NULL */
    bool sealed;           /* it ends in a checksum */
    uint64_t address, length;
};

/* Reads and checks a block. The cursor covers what lies between its signature and its checksum,
 * and is valid until the next call. */
int efs_h5_read_block(struct efs_h5_job *job, struct efs_h5_block block, struct efs_h5_cursor *out,
                      struct efs_error *err);

#endif
