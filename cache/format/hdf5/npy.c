/* HDF5's types as NumPy describes them, and the header of a .npy file. */
#include "cache/format/hdf5/npy.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "cache/util/text.h"

#define DESCR_BYTES (4 * EFS_MIB)
#define HEADER_ALIGNMENT 64
#define MAGIC "\x93NUMPY"

static bool describe(struct efs_buffer *out, hid_t type, unsigned depth);

static bool describe_bytes(struct efs_buffer *out, size_t size)
{
    return efs_buffer_printf(out, "'|V%zu'", size) == 0;
}

/* `part` is the number itself, or one half of a complex one. */
static bool describe_number(struct efs_buffer *out, hid_t part, char kind, size_t size)
{
    H5T_order_t order = H5Tget_order(part);
    if (size == 1)
        return efs_buffer_printf(out, "'|%c1'", kind) == 0;
    return (order == H5T_ORDER_LE || order == H5T_ORDER_BE) &&
           efs_buffer_printf(out, "'%c%c%zu'", order == H5T_ORDER_LE ? '<' : '>', kind, size) == 0;
}

static bool is_word_size(size_t size)
{
    return size == 1 || size == 2 || size == 4 || size == 8;
}

static bool describe_integer(struct efs_buffer *out, hid_t type, size_t size)
{
    size_t bits = H5Tget_precision(type);
    if (bits > 64) /* no conversion could keep the value */
        return describe_bytes(out, size);
    return is_word_size(size) && bits == 8 * size &&
           describe_number(out, type, H5Tget_sign(type) == H5T_SGN_NONE ? 'u' : 'i', size);
}

static bool is_numpy_float(hid_t type)
{
    static const size_t exponent_bits[] = {[2] = 5, [4] = 8, [8] = 11};
    size_t size = H5Tget_size(type), sign, exponent_at, exponent, mantissa_at, mantissa;
    if (H5Tget_class(type) != H5T_FLOAT)
        return false;
    if (size > 8)
        return H5Tequal(type, H5T_NATIVE_LDOUBLE) > 0;
    return exponent_bits[size] &&
           H5Tget_fields(type, &sign, &exponent_at, &exponent, &mantissa_at, &mantissa) >= 0 &&
           exponent == exponent_bits[size] && sign == 8 * size - 1 && mantissa_at == 0 &&
           mantissa == sign - exponent && exponent_at == mantissa &&
           H5Tget_ebias(type) == ((size_t)1 << (exponent - 1)) - 1 &&
           H5Tget_norm(type) == H5T_NORM_IMPLIED;
}

/* NumPy drops trailing NULs only: neither spaces, nor whatever was left behind a terminator. */
static bool describe_string(struct efs_buffer *out, hid_t type, size_t size)
{
    H5T_str_t padding = H5Tget_strpad(type);
    return H5Tis_variable_str(type) == 0 &&
           (padding == H5T_STR_NULLPAD || (padding == H5T_STR_NULLTERM && size == 1)) &&
           efs_buffer_printf(out, "'|S%zu'", size) == 0;
}

/* h5py keeps dates and durations as opaque bytes, with NumPy's name for them in the tag. */
static bool describe_opaque(struct efs_buffer *out, hid_t type, size_t size)
{
    static const char pattern[] = "NUMPY:[<>][Mm]8\\[*([0-9])@([YMWDhms]|[munpfa]s)\\]";
    char *tag = H5Tget_tag(type);
    bool is_time = tag && size == 8 && fnmatch(pattern, tag, FNM_EXTMATCH) == 0;
    if (is_time)
        efs_buffer_printf(out, "'%s'", strchr(tag, ':') + 1);
    H5free_memory(tag);
    return is_time || describe_bytes(out, size);
}

static bool member_is_named(hid_t type, unsigned member, const char *wanted)
{
    char *name = H5Tget_member_name(type, member);
    bool same = name && strcmp(name, wanted) == 0;
    H5free_memory(name);
    return same;
}

bool efs_h5_is_bool(hid_t type)
{
    uint8_t no, yes;
    return H5Tget_class(type) == H5T_ENUM && H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 &&
           H5Tenum_valueof(type, "FALSE", &no) >= 0 && H5Tenum_valueof(type, "TRUE", &yes) >= 0 &&
           no == 0 && yes == 1;
}

bool efs_h5_is_uint8(hid_t type)
{
    return H5Tget_class(type) == H5T_INTEGER && H5Tget_size(type) == 1 &&
           H5Tget_precision(type) == 8 && H5Tget_sign(type) == H5T_SGN_NONE;
}

static bool describe_enum(struct efs_buffer *out, hid_t type, unsigned depth)
{
    if (efs_h5_is_bool(type))
        return describe_number(out, type, 'b', 1);
    hid_t base = H5Tget_super(type);
    bool described = describe(out, base, depth + 1);
    H5Tclose(base);
    return described;
}

/* Takes `part`. NumPy has no complex number of two halves, so that one is a record. */
static bool describe_complex(struct efs_buffer *out, hid_t part)
{
    size_t size = H5Tget_size(part);
    bool described = is_numpy_float(part);
    if (described && size > 2) {
        described = describe_number(out, part, 'c', 2 * size);
    } else if (described) {
        char order = H5Tget_order(part) == H5T_ORDER_BE ? '>' : '<';
        efs_buffer_printf(out, "[('r', '%cf2'), ('i', '%cf2')]", order, order);
    }
    H5Tclose(part);
    return described;
}

static bool is_complex_record(hid_t type, size_t size)
{
    if (H5Tget_nmembers(type) != 2 || !member_is_named(type, 0, "r") ||
        !member_is_named(type, 1, "i"))
        return false;
    hid_t real = H5Tget_member_type(type, 0), imaginary = H5Tget_member_type(type, 1);
    bool is = H5Tget_class(real) == H5T_FLOAT && H5Tequal(real, imaginary) > 0 &&
              2 * H5Tget_size(real) == size && H5Tget_member_offset(type, 0) == 0 &&
              H5Tget_member_offset(type, 1) == size / 2;
    H5Tclose(real);
    H5Tclose(imaginary);
    return is;
}

/* Describes the innermost elements of a type, and adds the dimensions of its arrays to `dims`. */
static bool describe_elements(struct efs_buffer *out, hid_t type, unsigned depth, int *rank,
                              hsize_t *dims)
{
    if (H5Tget_class(type) != H5T_ARRAY)
        return describe(out, type, depth);
    int more = H5Tget_array_ndims(type);
    if (more <= 0 || more > H5S_MAX_RANK - *rank || H5Tget_array_dims2(type, dims + *rank) < 0)
        return false;
    *rank += more;
    hid_t base = H5Tget_super(type);
    bool described = describe_elements(out, base, depth, rank, dims);
    H5Tclose(base);
    return described;
}

static void append_dims(struct efs_buffer *out, int rank, const hsize_t *dims)
{
    for (int i = 0; i < rank; i++)
        efs_buffer_printf(out, "%llu, ", (unsigned long long)dims[i]);
}

static bool append_member_name(struct efs_buffer *out, hid_t type, unsigned member)
{
    struct efs_buffer escaped = {.limit = DESCR_BYTES};
    char *name = H5Tget_member_name(type, member);
    for (const char *at = name; at && *at; at++)
        efs_buffer_printf(&escaped, "%s%c", *at == '\'' || *at == '\\' ? "\\" : "", *at);
    H5free_memory(name);
    /* Python reads the \xNN that stand for control characters and for what is not UTF-8. */
    size_t capacity = 4 * escaped.length + 32;
    char *printable = escaped.length && !escaped.error ? malloc(capacity) : NULL;
    if (printable) {
        efs_text_printable(printable, capacity, escaped.data);
        efs_buffer_printf(out, "'%s'", printable);
    }
    bool appended = printable != NULL;
    free(printable);
    efs_buffer_free(&escaped);
    return appended;
}

struct member {
    size_t offset;
    unsigned number;
};

static int by_offset(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static bool pad_to(struct efs_buffer *out, size_t end, size_t offset)
{
    if (offset > end)
        efs_buffer_printf(out, "('', '|V%zu'), ", offset - end);
    return offset >= end;
}

static bool describe_member(struct efs_buffer *out, hid_t compound, struct member member,
                            unsigned depth, size_t *end)
{
    int rank = 0;
    hsize_t dims[H5S_MAX_RANK];
    hid_t type = H5Tget_member_type(compound, member.number);
    bool described = pad_to(out, *end, member.offset) && efs_buffer_printf(out, "(") == 0 &&
                     append_member_name(out, compound, member.number) &&
                     efs_buffer_printf(out, ", ") == 0 &&
                     describe_elements(out, type, depth + 1, &rank, dims);
    if (described && rank > 0) {
        efs_buffer_printf(out, ", (");
        append_dims(out, rank, dims);
        efs_buffer_printf(out, ")");
    }
    efs_buffer_printf(out, "), ");
    *end = member.offset + H5Tget_size(type);
    H5Tclose(type);
    return described;
}

/* A .npy file has no offsets: fields follow each other, and those without a name are padding. */
static bool describe_compound(struct efs_buffer *out, hid_t type, size_t size, unsigned depth)
{
    int count = H5Tget_nmembers(type);
    if (count <= 0)
        return describe_bytes(out, size);
    if (is_complex_record(type, size))
        return describe_complex(out, H5Tget_member_type(type, 0));
    struct member *members = calloc(count, sizeof *members);
    if (!members)
        return false;
    for (int i = 0; i < count; i++)
        members[i] = (struct member){.offset = H5Tget_member_offset(type, i), .number = i};
    qsort(members, count, sizeof *members, by_offset);
    size_t end = 0;
    bool described = efs_buffer_printf(out, "[") == 0;
    for (int i = 0; described && i < count; i++)
        described = describe_member(out, type, members[i], depth, &end);
    free(members);
    return described && pad_to(out, end, size) && efs_buffer_printf(out, "]") == 0;
}

static bool describe(struct efs_buffer *out, hid_t type, unsigned depth)
{
    size_t size = H5Tget_size(type);
    if (size == 0 || depth > EFS_H5_TYPE_DEPTH)
        return false;
    switch (H5Tget_class(type)) {
    case H5T_INTEGER:
        return describe_integer(out, type, size);
    case H5T_BITFIELD:
        return is_word_size(size) ? describe_number(out, type, 'u', size)
                                  : describe_bytes(out, size);
    case H5T_FLOAT:
        return is_numpy_float(type) && describe_number(out, type, 'f', size);
    case H5T_STRING:
        return describe_string(out, type, size);
    case H5T_OPAQUE:
        return describe_opaque(out, type, size);
    case H5T_TIME:
        return describe_bytes(out, size);
    case H5T_ENUM:
        return describe_enum(out, type, depth);
    case H5T_COMPOUND:
        return describe_compound(out, type, size, depth);
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
        return describe_complex(out, H5Tget_super(type));
#endif
    default:
        return false;
    }
}

bool efs_h5_dtype_make(hid_t type, struct efs_h5_dtype *dtype)
{
    *dtype = (struct efs_h5_dtype){.descr.limit = DESCR_BYTES, .element_bytes = H5Tget_size(type)};
    return describe_elements(&dtype->descr, type, 0, &dtype->rank, dtype->dims) &&
           !dtype->descr.error;
}

void efs_h5_dtype_free(struct efs_h5_dtype *dtype)
{
    efs_buffer_free(&dtype->descr);
}

static bool is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !*text;
}

int efs_h5_npy_header(struct efs_buffer *header, const struct efs_h5_dtype *dtype, int rank,
                      const hsize_t *dims)
{
    /* Version 2 allows a longer header than version 1, and version 3 also UTF-8. The margin is for
     * the longest shape. */
    bool is_long = dtype->descr.length > UINT16_MAX - 2048;
    uint8_t start[12] = MAGIC;
    start[6] = !is_ascii(dtype->descr.data) ? 3 : is_long ? 2 : 1;
    size_t start_bytes = start[6] == 1 ? 10 : 12;

    header->limit = 2 * DESCR_BYTES;
    efs_buffer_clear(header);
    efs_buffer_append(header, start, start_bytes);
    efs_buffer_printf(header, "{'descr': %s, 'fortran_order': False, 'shape': (",
                      dtype->descr.data);
    append_dims(header, rank, dims);
    append_dims(header, dtype->rank, dtype->dims);
    efs_buffer_printf(header, ")}");
    int padding = HEADER_ALIGNMENT - 1 - (int)(header->length % HEADER_ALIGNMENT);
    if (efs_buffer_printf(header, "%*s\n", padding, "") < 0)
        return header->error;
    for (size_t i = 8; i < start_bytes; i++)
        header->data[i] = (char)((header->length - start_bytes) >> 8 * (i - 8));
    return 0;
}
