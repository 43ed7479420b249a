/* Chooses the type in which elements of an unusual one are served. */
#include <stdlib.h>

#include "cache/format/hdf5/data.h"

static hid_t in_order_of(hid_t type, hid_t native)
{
    hid_t copy = H5Tcopy(native);
    if (H5Tget_size(copy) <= sizeof(uint64_t) && H5Tget_order(type) == H5T_ORDER_BE)
        H5Tset_order(copy, H5T_ORDER_BE);
    return copy;
}

static hid_t converted_integer(hid_t type)
{
    const hid_t bits[] = {H5T_NATIVE_B8, H5T_NATIVE_B16, H5T_NATIVE_B32, H5T_NATIVE_B64};
    const hid_t signs[] = {H5T_NATIVE_INT8, H5T_NATIVE_INT16, H5T_NATIVE_INT32, H5T_NATIVE_INT64};
    const hid_t plain[] = {H5T_NATIVE_UINT8, H5T_NATIVE_UINT16, H5T_NATIVE_UINT32,
                           H5T_NATIVE_UINT64};
    const hid_t *widths = H5Tget_class(type) == H5T_BITFIELD ? bits
                          : H5Tget_sign(type) == H5T_SGN_2   ? signs
                                                             : plain;
    size_t bytes = H5Tget_size(type) > 8 ? (H5Tget_precision(type) + 7) / 8 : H5Tget_size(type);
    for (size_t i = 0; i < EFS_COUNT(plain); i++)
        if (bytes <= H5Tget_size(widths[i]))
            return in_order_of(type, widths[i]);
    return H5I_INVALID_HID;
}

static hid_t converted_float(hid_t type)
{
    size_t at, exponent_bits, fraction_bits, bytes = H5Tget_size(type);
    if (H5Tget_fields(type, &at, &at, &exponent_bits, &at, &fraction_bits) < 0)
        return H5I_INVALID_HID;
    if (bytes == 2 && exponent_bits == 5 && fraction_bits == 10 && H5Tget_ebias(type) == 15)
        return H5Tcopy(type);
    if (bytes <= 4 && exponent_bits <= 8 && fraction_bits <= 23 && H5Tget_ebias(type) <= 127)
        return in_order_of(type, H5T_NATIVE_FLOAT);
    bool fits = exponent_bits <= 11 && fraction_bits <= 52;
    return in_order_of(type, fits ? H5T_NATIVE_DOUBLE : H5T_NATIVE_LDOUBLE);
}

static hid_t converted_string(hid_t type)
{
    hid_t padded = H5Tis_variable_str(type) == 0 ? H5Tcopy(type) : H5I_INVALID_HID;
    if (padded >= 0)
        H5Tset_strpad(padded, H5T_STR_NULLPAD);
    return padded;
}

static hid_t converted_array(hid_t type)
{
    hsize_t shape[H5S_MAX_RANK];
    int rank = H5Tget_array_dims2(type, shape);
    hid_t stored = H5Tget_super(type), element = efs_h5_converted_type(stored);
    hid_t array = element < 0 ? H5I_INVALID_HID : H5Tarray_create2(element, rank, shape);
    H5Tclose(stored);
    H5Tclose(element);
    return array;
}

/* The members stay where they are unless one changes its size. Then they are packed. */
static hid_t converted_compound(hid_t type)
{
    int count = H5Tget_nmembers(type);
    hid_t *members = count > 0 ? calloc(count, sizeof *members) : NULL;
    if (!members)
        return H5I_INVALID_HID;
    bool in_place = true;
    size_t packed_bytes = 0, at = 0;
    for (int i = 0; i < count; i++) {
        hid_t stored = H5Tget_member_type(type, i);
        members[i] = efs_h5_converted_type(stored);
        in_place &= H5Tget_size(members[i]) == H5Tget_size(stored);
        packed_bytes += H5Tget_size(members[i]);
        H5Tclose(stored);
    }
    hid_t compound = H5Tcreate(H5T_COMPOUND, in_place ? H5Tget_size(type) : packed_bytes);
    for (int i = 0; i < count; i++) {
        char *name = H5Tget_member_name(type, i);
        if (H5Tinsert(compound, name, in_place ? H5Tget_member_offset(type, i) : at, members[i]) <
            0) {
            H5Tclose(compound);
            compound = H5I_INVALID_HID;
        }
        at += H5Tget_size(members[i]);
        H5free_memory(name);
        H5Tclose(members[i]);
    }
    free(members);
    return compound;
}

hid_t efs_h5_converted_type(hid_t stored_type)
{
    switch (H5Tget_class(stored_type)) {
    case H5T_INTEGER:
    case H5T_BITFIELD:
        return converted_integer(stored_type);
    case H5T_FLOAT:
        return converted_float(stored_type);
    case H5T_STRING:
        return converted_string(stored_type);
    case H5T_ARRAY:
        return converted_array(stored_type);
    case H5T_COMPOUND:
        return converted_compound(stored_type);
    case H5T_ENUM:
    case H5T_OPAQUE:
        return H5Tcopy(stored_type);
    default:
        return H5I_INVALID_HID;
    }
}
