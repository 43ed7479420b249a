/* The daemon's filters, lent to libhdf5. */
#ifndef EFS_FORMAT_HDF5_PLUGINS_H
#define EFS_FORMAT_HDF5_PLUGINS_H

/* Lets libhdf5 read lzf, zstd, lz4, blosc and bitshuffle without plugins. */
void efs_h5_register_filters(void);

#endif
