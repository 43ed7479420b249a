/* HDF5 values of any type as JSON. jansson quotes the strings, but its trees hold neither unsigned
 * 64-bit numbers nor a limit on their size, so the text around them is written here. */
#include "cache/format/hdf5/json.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/format/hdf5/npy.h"
#include "cache/format/hdf5/slab.h"
#include "cache/util/text.h"

static void put_value(struct efs_h5_json *j, hid_t type, const uint8_t *value, unsigned depth);

static void put(struct efs_h5_json *j, const char *text)
{
    efs_buffer_append(&j->text, text, strlen(text));
}

static bool is_going(const struct efs_h5_json *j)
{
    return !j->fault && !j->text.error;
}

void efs_h5_json_fail(struct efs_h5_json *j)
{
    if (j->fault)
        return;
    snprintf(j->cause, sizeof j->cause, "%s", efs_h5_cause());
    j->fault = j->cause;
}

static int put_piece(const char *bytes, size_t length, void *text)
{
    return efs_buffer_append(text, bytes, length) < 0 ? -1 : 0;
}

/* False, and nothing is put, unless it is UTF-8. */
static bool put_utf8(struct efs_h5_json *j, const char *text, size_t length)
{
    json_t *string = json_stringn(text, length);
    if (!string)
        return false;
    if (json_dump_callback(string, put_piece, &j->text, JSON_ENCODE_ANY) < 0 && !j->text.error)
        j->text.error = -ENOMEM;
    json_decref(string);
    return true;
}

static void put_bytes(struct efs_h5_json *j, const void *bytes, size_t length)
{
    static const char digits[] = "0123456789abcdef";
    put(j, "{\"hex\": \"");
    for (const uint8_t *at = bytes; length-- > 0 && is_going(j); at++)
        efs_buffer_append(&j->text, (char[]){digits[*at >> 4], digits[*at & 15]}, 2);
    put(j, "\"}");
}

static void put_text(struct efs_h5_json *j, const char *text, size_t length)
{
    if (!put_utf8(j, text, length))
        put_bytes(j, text, length);
}

void efs_h5_json_key(struct efs_h5_json *j, const char *name, bool is_first)
{
    size_t length = strlen(name), capacity = 4 * length + 32;
    put(j, is_first ? "" : ", ");
    if (!put_utf8(j, name, length)) {
        char *printable = malloc(capacity);
        if (printable)
            efs_text_printable(printable, capacity, name);
        if (!printable || !put_utf8(j, printable, strlen(printable)))
            j->text.error = -ENOMEM;
        free(printable);
    }
    put(j, ": ");
}

static void put_double(struct efs_h5_json *j, double number)
{
    char text[32];
    if (!isfinite(number)) {
        put(j, isnan(number) ? "\"NaN\"" : number > 0 ? "\"Infinity\"" : "\"-Infinity\"");
        return;
    }
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    efs_buffer_printf(&j->text, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void put_number(struct efs_h5_json *j, hid_t type, const uint8_t *value)
{
    union {
        double real;
        int64_t integer;
        uint64_t natural;
        uint8_t stored[32];
    } number;
    size_t size = H5Tget_size(type);
    H5T_class_t class = H5Tget_class(type);
    if (size > sizeof number || (class != H5T_FLOAT && H5Tget_precision(type) > 64)) {
        put_bytes(j, value, size);
        return;
    }
    bool is_signed = class == H5T_INTEGER && H5Tget_sign(type) != H5T_SGN_NONE;
    hid_t native = class == H5T_FLOAT      ? H5T_NATIVE_DOUBLE
                   : class == H5T_BITFIELD ? H5T_NATIVE_B64
                   : is_signed             ? H5T_NATIVE_INT64
                                           : H5T_NATIVE_UINT64;
    memcpy(&number, value, size);
    if (H5Tconvert(type, native, 1, &number, NULL, H5P_DEFAULT) < 0)
        efs_h5_json_fail(j);
    else if (class == H5T_FLOAT)
        put_double(j, number.real);
    else if (is_signed)
        efs_buffer_printf(&j->text, "%" PRId64, number.integer);
    else
        efs_buffer_printf(&j->text, "%" PRIu64, number.natural);
}

static void put_list(struct efs_h5_json *j, hid_t type, int rank, const hsize_t *dims,
                     const uint8_t *elements, unsigned depth)
{
    if (rank == 0) {
        put_value(j, type, elements, depth);
        return;
    }
    size_t step = H5Tget_size(type);
    for (int i = 1; i < rank; i++)
        step *= dims[i];
    put(j, "[");
    for (hsize_t i = 0; i < dims[0] && is_going(j); i++) {
        put(j, i ? ", " : "");
        put_list(j, type, rank - 1, dims + 1, elements + i * step, depth);
    }
    put(j, "]");
}

/* For the types that hold elements of one other type. */
static void put_inner(struct efs_h5_json *j, hid_t type, int rank, const hsize_t *dims,
                      const uint8_t *elements, unsigned depth)
{
    hid_t base = H5Tget_super(type);
    if (base < 0) {
        efs_h5_json_fail(j);
        return;
    }
    put_list(j, base, rank, dims, elements, depth + 1);
    H5Tclose(base);
}

static void put_array(struct efs_h5_json *j, hid_t type, const uint8_t *value, unsigned depth)
{
    hsize_t dims[H5S_MAX_RANK];
    int rank = H5Tget_array_ndims(type);
    if (rank < 0 || rank > H5S_MAX_RANK || H5Tget_array_dims2(type, dims) < 0)
        efs_h5_json_fail(j);
    else
        put_inner(j, type, rank, dims, value, depth);
}

static void put_compound(struct efs_h5_json *j, hid_t type, const uint8_t *value, unsigned depth)
{
    put(j, "{");
    for (int i = 0, count = H5Tget_nmembers(type); i < count && is_going(j); i++) {
        char *name = H5Tget_member_name(type, i);
        hid_t member = H5Tget_member_type(type, i);
        if (name && member >= 0) {
            efs_h5_json_key(j, name, i == 0);
            put_value(j, member, value + H5Tget_member_offset(type, i), depth + 1);
        } else {
            efs_h5_json_fail(j);
        }
        H5Tclose(member);
        H5free_memory(name);
    }
    put(j, "}");
}

static void put_target(struct efs_h5_json *j, uint64_t address)
{
    const char *path = efs_h5_tour_find(&j->targets, address);
    put(j, "{\"reference\": ");
    if (path)
        put_text(j, path, strlen(path));
    else
        put(j, "null");
}

/* Takes `object`, and `region` unless that is negative. */
static void put_opened_target(struct efs_h5_json *j, hid_t object, hid_t region)
{
    struct efs_h5_identity target;
    bool is_here = efs_h5_identify(object, &target) && target.file == j->targets.job->file_number;
    put_target(j, is_here ? target.address : HADDR_UNDEF);
    H5Oclose(object);
    if (region >= 0) {
        hsize_t first[H5S_MAX_RANK], last[H5S_MAX_RANK];
        hsize_t rank = H5Sget_simple_extent_ndims(region);
        if (rank <= H5S_MAX_RANK && H5Sget_select_bounds(region, first, last) >= 0) {
            put(j, ", \"first\": ");
            put_list(j, H5T_NATIVE_HSIZE, 1, &rank, (uint8_t *)first, 0);
            put(j, ", \"last\": ");
            put_list(j, H5T_NATIVE_HSIZE, 1, &rank, (uint8_t *)last, 0);
        }
        H5Sclose(region);
    }
    put(j, "}");
}

static void put_reference(struct efs_h5_json *j, hid_t type, const uint8_t *value)
{
    union {
        hobj_ref_t object;
        hdset_reg_ref_t region;
#if H5_VERSION_GE(1, 12, 0)
        H5R_ref_t any;
#endif
        uint8_t bytes[64];
    } r = {.bytes = {0}};
    static const uint8_t zeros[sizeof r];
    hid_t file = j->targets.job->file;
    memcpy(&r, value, efs_min(H5Tget_size(type), sizeof r));
    if (memcmp(r.bytes, zeros, sizeof r) == 0) {
        put(j, "null");
    } else if (H5Tequal(type, H5T_STD_REF_OBJ) > 0) {
        put_target(j, r.object);
        put(j, "}");
    } else if (H5Tequal(type, H5T_STD_REF_DSETREG) > 0) {
        put_opened_target(j, H5Rdereference2(file, H5P_DEFAULT, H5R_DATASET_REGION, &r.region),
                          H5Rget_region(file, H5R_DATASET_REGION, &r.region));
    } else {
#if H5_VERSION_GE(1, 12, 0)
        put_opened_target(j, H5Ropen_object(&r.any, H5P_DEFAULT, H5P_DEFAULT),
                          H5Ropen_region(&r.any, H5P_DEFAULT, H5P_DEFAULT));
#else
        j->fault = "its kind of reference needs HDF5 1.12";
#endif
    }
}

static void put_value(struct efs_h5_json *j, hid_t type, const uint8_t *value, unsigned depth)
{
    hvl_t inner;
    if (depth > EFS_H5_TYPE_DEPTH) {
        j->fault = "its type is nested too deeply";
        return;
    }
    switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT:
    case H5T_BITFIELD:
        put_number(j, type, value);
        break;
    case H5T_STRING:
        inner = efs_h5_string_at(type, value);
        put_text(j, inner.p, inner.len);
        break;
    case H5T_ENUM:
        if (efs_h5_is_bool(type))
            put(j, *value ? "true" : "false");
        else
            put_inner(j, type, 0, NULL, value, depth);
        break;
    case H5T_VLEN:
        memcpy(&inner, value, sizeof inner);
        put_inner(j, type, 1, &(hsize_t){inner.len}, inner.p, depth);
        break;
    case H5T_ARRAY:
        put_array(j, type, value, depth);
        break;
    case H5T_COMPOUND:
        put_compound(j, type, value, depth);
        break;
    case H5T_REFERENCE:
        put_reference(j, type, value);
        break;
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX: /* like the compound in which h5py keeps one */
        put(j, "{\"r\": ");
        put_inner(j, type, 0, NULL, value, depth);
        put(j, ", \"i\": ");
        put_inner(j, type, 0, NULL, value + H5Tget_size(type) / 2, depth);
        put(j, "}");
        break;
#endif
    default:
        put_bytes(j, value, H5Tget_size(type));
    }
}

void efs_h5_json_array(struct efs_h5_json *j, hid_t type, int rank, const hsize_t *dims,
                       const void *elements)
{
    put_list(j, type, rank, dims, elements, 0);
}

int efs_h5_json_to_file(struct efs_h5_json *j, const char *file, const char *what, const char *path)
{
    struct efs_builder *b = j->targets.job->builder;
    put(j, "\n");
    /* These are no faults of the file's, so they must not be kept in an index. */
    if (j->text.error == -ENOMEM || j->targets.result < 0)
        return j->targets.result < 0 ? j->targets.result : -ENOMEM;
    if (!j->fault && j->text.error)
        j->fault = EFS_H5_JSON_TOO_LARGE;
    efs_builder_file(b, file, 0);
    int rc = j->fault ? efs_builder_fault(b, 1, "cannot give %s %s as JSON: %s; try h5py on it",
                                          what, path, j->fault)
                      : efs_builder_literal(b, j->text.data, j->text.length);
    j->fault = NULL;
    efs_buffer_clear(&j->text);
    return rc;
}

void efs_h5_json_init(struct efs_h5_json *j, struct efs_h5_job *job)
{
    *j = (struct efs_h5_json){.text.limit = EFS_H5_JSON_BYTES, .targets.job = job};
}

void efs_h5_json_free(struct efs_h5_json *j)
{
    efs_buffer_free(&j->text);
    efs_h5_tour_free(&j->targets);
}
