/* --labels: a dataset of images as a directory for each class. */
#include "cache/format/hdf5/classes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/data.h"
#include "cache/format/hdf5/forms.h"
#include "cache/format/hdf5/heap.h"
#include "cache/format/hdf5/labels.h"
#include "cache/format/hdf5/names.h"
#include "cache/format/hdf5/npy.h"
#include "cache/format/hdf5/raw.h"

#define SMALLEST_ENCODED_BYTES 64
#define LARGEST_IMAGE_BYTES (4 * EFS_GIB)

enum kind {
    NO_IMAGES,
    PIXELS,
    FOUR_CHANNELS,
    ENCODED,        /* in rows of variable length */
    PADDED_ENCODED, /* perhaps: only its bytes can tell */
};

struct images {
    enum kind kind;
    enum efs_h5_form form;
    uint64_t count, row_bytes;
    const char *suffix;
    char header[64];
};

static bool is_channel_count(hsize_t count)
{
    return count == 1 || count == 3;
}

static enum kind describe_pixels(const struct efs_h5_shape *shape, struct images *images)
{
    const hsize_t *dims = shape->dims, *size = dims + 1;
    hsize_t channels = 1;
    if (shape->rank == 4 && is_channel_count(dims[3])) {
        channels = dims[3];
    } else if (shape->rank == 4 && is_channel_count(dims[1])) {
        channels = dims[1];
        size++;
        images->form = channels > 1 ? EFS_H5_CHANNELS_LAST : EFS_H5_AS_STORED;
    } else if (shape->rank == 4) {
        return dims[1] == 4 || dims[3] == 4 ? FOUR_CHANNELS : NO_IMAGES;
    }
    images->suffix = channels > 1 ? ".ppm" : ".pgm";
    snprintf(images->header, sizeof images->header, "P%d\n%llu %llu\n255\n", channels > 1 ? 6 : 5,
             (unsigned long long)size[1], (unsigned long long)size[0]);
    return PIXELS;
}

static struct images describe_images(const struct efs_h5_node *node)
{
    const struct efs_h5_shape *shape = &node->shape;
    struct images images = {.kind = NO_IMAGES, .form = EFS_H5_AS_STORED, .count = shape->dims[0]};
    if (node->kind != H5O_TYPE_DATASET || shape->rank == 0 || shape->count == 0)
        return images;
    images.row_bytes = efs_h5_times(shape->count / images.count, H5Tget_size(node->type));
    if (shape->count == UINT64_MAX || images.row_bytes > LARGEST_IMAGE_BYTES)
        return images;
    H5T_class_t class = H5Tget_class(node->type);
    bool is_uint8 = efs_h5_is_uint8(node->type), is_list = shape->count == images.count;
    bool is_blob = class == H5T_OPAQUE || (class == H5T_STRING && !H5Tis_variable_str(node->type));
    if (is_uint8 && (shape->rank == 3 || shape->rank == 4))
        images.kind = describe_pixels(shape, &images);
    else if (is_list && efs_h5_holds_byte_rows(node))
        images.kind = ENCODED;
    else if (((is_uint8 && shape->rank == 2) || (is_blob && is_list)) &&
             images.row_bytes >= SMALLEST_ENCODED_BYTES)
        images.kind = PADDED_ENCODED;
    return images;
}

static int take_suffix(void *context, uint64_t first, size_t count, const void *row)
{
    (void)first, (void)count;
    struct images *images = context;
    images->suffix = efs_h5_name_image(row, images->row_bytes);
    return 0;
}

/* The index may serve a later mount that has the plugin or the memory, so it holds no verdict that
 * rests on their lack. The directory of classes gives that cause instead. */
static bool may_pass(int rc)
{
    return rc == -ENOTSUP || rc == -ENOMEM;
}

/* Settles whether rows of a fixed length are images, by the first. Damaged ones count as none. */
static int look_inside(const struct efs_h5_reading *r, struct images *images)
{
    if (images->kind != PADDED_ENCODED)
        return 0;
    int rc = efs_h5_first_row(r, r->dataset->type, take_suffix, images);
    if (!images->suffix && !may_pass(rc))
        images->kind = NO_IMAGES;
    return rc;
}

static size_t directory_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

/* To be freed. NULL without memory. */
static char *labels_path(const char *name, const char *images)
{
    char *path;
    int length = strchr(name, '/') ? 0 : (int)directory_length(images);
    return asprintf(&path, "%.*s/%s", length, images, name + (*name == '/')) < 0 ? NULL : path;
}

bool efs_h5_classes_agree(const struct efs_h5_labelling *l, const char *path, const char *other)
{
    size_t length = directory_length(path);
    return strchr(l->name, '/') ||
           (length == directory_length(other) && memcmp(path, other, length) == 0);
}

/* Floats are read at once, so that a mount by a dataset of measurements fails, and not its use. */
static int check_values(struct efs_h5_labelling *l, const struct efs_h5_reading *labels)
{
    if (H5Tget_class(labels->dataset->type) != H5T_FLOAT ||
        efs_h5_same(l->read, labels->dataset->identity))
        return 0;
    struct efs_h5_labels sorted;
    int rc = efs_h5_labels_read(labels, &sorted);
    efs_h5_labels_free(&sorted);
    if (rc < 0 && !may_pass(rc))
        return rc;
    l->read = labels->dataset->identity;
    return 0;
}

/* The split of a dataset that the words of its path name, or NULL. */
static const char *split_of(const char *path)
{
    static const char *const splits[] = {"train", "val", "test"};
    static const char *const endings[] = {"", "ing", "id", "idation", "set"};
    for (const char *word = path; *word; word++) {
        if (word > path && isalpha((unsigned char)word[-1]) &&
            !(isupper((unsigned char)*word) && islower((unsigned char)word[-1])))
            continue;
        for (size_t i = 0; i < EFS_COUNT(splits) * EFS_COUNT(endings); i++) {
            const char *split = splits[i / EFS_COUNT(endings)];
            char whole[16];
            int length =
                snprintf(whole, sizeof whole, "%s%s", split, endings[i % EFS_COUNT(endings)]);
            if (strncasecmp(word, whole, (size_t)length) == 0 &&
                !islower((unsigned char)word[length]))
                return split;
        }
    }
    return NULL;
}

/* Splits often have the same length, so that alone would give one the labels of another. */
static bool belong_elsewhere(const struct efs_h5_reading *r, const struct efs_h5_reading *labels)
{
    const char *own = split_of(r->path), *theirs = split_of(labels->path);
    if (own && theirs && own != theirs)
        return true;
    char *beside = labels_path(strrchr(labels->path, '/') + 1, r->path);
    struct efs_h5_node rival;
    bool has_rival = beside && efs_h5_node_open(r->job->file, beside, &rival);
    free(beside);
    if (has_rival) {
        has_rival = rival.kind == H5O_TYPE_DATASET &&
                    rival.shape.count == labels->dataset->shape.count &&
                    !efs_h5_same(rival.identity, labels->dataset->identity) &&
                    !efs_h5_same(rival.identity, r->dataset->identity);
        efs_h5_node_close(&rival);
    }
    return has_rival;
}

static int check_labels(struct efs_h5_labelling *l, const struct efs_h5_reading *r,
                        const struct efs_h5_reading *labels, const struct images *images)
{
    if (efs_h5_same(r->dataset->identity, labels->dataset->identity))
        return 1;
    if (belong_elsewhere(r, labels))
        return efs_fail(r->err, -EINVAL,
                        "--labels: %s seems to be of another split than %s, and gets no classes; "
                        "mount it again with its own labels",
                        r->path, labels->path);
    if (images->kind == FOUR_CHANNELS)
        return efs_fail(r->err, -EINVAL,
                        "--labels: %s has 4 channels, which no .ppm can hold; store 1 or 3, or "
                        "read its .npy",
                        r->path);
    int rc = efs_h5_labels_check(labels, r->path, images->count);
    return rc < 0 ? rc : check_values(l, labels);
}

/* Returns 0 if they fit, 1 if they are no images, -ENOENT without labels, or another error. */
static int check(struct efs_h5_labelling *l, hid_t location, const struct efs_h5_reading *r)
{
    struct images images = describe_images(r->dataset);
    if (images.kind == NO_IMAGES)
        return 1;
    char *path = labels_path(l->name, r->path);
    if (!path)
        return efs_h5_no_memory(r->err);
    struct efs_h5_node node;
    int rc;
    if (efs_h5_node_open(location, path, &node)) {
        look_inside(r, &images);
        struct efs_h5_reading labels = {r->job, &node, path, r->err};
        rc = images.kind == NO_IMAGES ? 1 : check_labels(l, r, &labels, &images);
        efs_h5_node_close(&node);
    } else if (images.kind == PADDED_ENCODED) {
        rc = 1;
    } else {
        rc = efs_h5_unreadable(r->err, path, efs_h5_cause());
        if (H5Lexists(location, path, H5P_DEFAULT) <= 0)
            rc = efs_fail(r->err, -ENOENT,
                          "--labels: there is no dataset %s for the images in %s; give the name "
                          "of one beside them, or its path from the root",
                          path, r->path);
    }
    free(path);
    return rc;
}

bool efs_h5_classes_fit(struct efs_h5_labelling *l, hid_t location,
                        const struct efs_h5_node *dataset, const char *path)
{
    if (!l->name)
        return false;
    struct efs_error err = {0};
    int rc = check(l, location, &(struct efs_h5_reading){l->job, dataset, path, &err});
    l->has_fitted |= rc == 0;
    if (rc == -ENOENT && l->absence.code == 0)
        l->absence = err;
    else if (rc < 0 && rc != -ENOENT && err.code != 0 && l->misfit_count < EFS_COUNT(l->misfits))
        l->misfits[l->misfit_count++] = err;
    return rc == 0;
}

int efs_h5_classes_add(const struct efs_h5_labelling *l, const char *path, const char *directory)
{
    char *part;
    if (asprintf(&part, EFS_H5_PART_CLASSES "%zu\n%s%s", strlen(l->name), l->name, path) < 0)
        return -ENOMEM;
    int rc = efs_builder_entry(l->job->builder, directory, EFS_ENTRY_CLASSES, part, 0);
    free(part);
    return rc;
}

void efs_h5_classes_conclude(const struct efs_h5_labelling *l)
{
    struct efs_builder *b = l->job->builder;
    if (l->has_fitted) {
        for (size_t i = 0; i < l->misfit_count; i++)
            efs_builder_note(b, "%s", l->misfits[i].text);
    } else if (l->misfit_count > 0 || l->absence.code != 0) {
        efs_builder_label_fault(b, "%s", l->misfit_count ? l->misfits[0].text : l->absence.text);
    } else if (l->name) {
        efs_builder_label_fault(b, "--labels: no dataset holds images; they must be JPEG or PNG "
                                   "rows, or uint8 as (N, H, W) or with 1 or 3 channels");
    }
}

struct building {
    struct efs_h5_reading reading;
    struct images images;
    struct efs_h5_labels labels;
};

static int add_encoded(void *context, const struct efs_h5_element *element)
{
    struct building *b = context;
    char file[512];
    snprintf(file, sizeof file, "%s/%0*" PRIu64 "%s", b->labels.of_row[element->number]->name,
             (int)efs_h5_name_digits(b->images.count), element->number,
             element->image_suffix ? element->image_suffix : EFS_H5_BINARY);
    efs_builder_file(b->reading.job->builder, file, 0);
    return efs_h5_append_element(&b->reading, element);
}

static int add_classes(struct building *b)
{
    const struct efs_h5_reading *r = &b->reading;
    if (b->images.kind == ENCODED)
        return efs_h5_each_element(r, add_encoded, b);
    efs_list_each (link, &b->labels.classes) {
        const struct efs_h5_class *class = efs_container(link, struct efs_h5_class, link);
        struct efs_rows_plan rows = {
            .count = class->rows.length / sizeof(uint64_t),
            .row_bytes = b->images.row_bytes,
            .header = b->images.header,
            .header_bytes = strlen(b->images.header),
            .numbers = (const uint64_t *)class->rows.data,
            .digits = efs_h5_name_digits(b->images.count),
            .suffix = b->images.suffix,
        };
        efs_builder_rows(r->job->builder, class->name, &rows);
        int rc = efs_h5_append_data(r->job, r->dataset->id, r->path, b->images.form);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int label_images(struct building *b, const char *path)
{
    const struct efs_h5_reading *r = &b->reading;
    b->images = describe_images(r->dataset);
    int rc = look_inside(r, &b->images);
    if (rc < 0)
        return rc;
    if (b->images.kind == NO_IMAGES || b->images.kind == FOUR_CHANNELS)
        return efs_fail(r->err, -EINVAL, "--labels: %s holds no images; read its .npy", r->path);
    struct efs_h5_node node;
    rc = efs_h5_dataset_open(r->job, path, &node, r->err);
    if (rc < 0)
        return rc;
    struct efs_h5_reading labels = {r->job, &node, path, r->err};
    rc = efs_h5_labels_check(&labels, r->path, b->images.count);
    if (rc == 0) {
        rc = efs_h5_labels_read(&labels, &b->labels);
        if (rc == 0)
            rc = add_classes(b);
        efs_h5_labels_free(&b->labels);
    }
    efs_h5_node_close(&node);
    return rc;
}

int efs_h5_build_classes(struct efs_h5_job *job, const char *text, struct efs_error *err)
{
    char *rest;
    size_t length = strtoul(text, &rest, 10);
    if (*rest++ != '\n' || length >= strlen(rest))
        return 1;
    const char *path = rest + length;
    struct efs_h5_node node;
    int rc = efs_h5_dataset_open(job, path, &node, err);
    if (rc < 0)
        return rc;
    char *name = strndup(rest, length), *labels = name ? labels_path(name, path) : NULL;
    rc = labels ? label_images(&(struct building){.reading = {job, &node, path, err}}, labels)
                : -ENOMEM;
    free(labels);
    free(name);
    efs_h5_node_close(&node);
    return rc;
}
