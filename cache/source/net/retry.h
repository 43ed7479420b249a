/* Which faults are worth another try, when, and what to tell the user. Pure. */
#ifndef EFS_SOURCE_NET_RETRY_H
#define EFS_SOURCE_NET_RETRY_H

#include <curl/curl.h>

#include "cache/util/clock.h"
#include "cache/util/error.h"

#define EFS_RETRY_MAX_DELAY_US (3 * EFS_SECOND)

/* The wait after the `failures`th failure in a row, counted from 1. `random` is any number. */
uint64_t efs_retry_delay_us(unsigned failures, uint64_t timeout_us, uint64_t random);

/* How long a connection may be silent before another is tried. `usual_us` is what the request
 * gets under a long timeout, `latency_us` the longest that the server has lately taken to answer,
 * and `stalls` how often this request was given up for silence already. */
uint64_t efs_retry_stall_us(uint64_t usual_us, uint64_t timeout_us, uint64_t latency_us,
                            unsigned stalls);

enum efs_fault {
    EFS_FAULT_PASSING,   /* retry until the timeout */
    EFS_FAULT_NO_SERVER, /* passing, unless the server has never answered */
    EFS_FAULT_LASTING,
};

/* Both fill *err with cause and remedy. `detail` is libcurl's own text. */
enum efs_fault efs_retry_judge_status(int status, struct efs_error *err);
enum efs_fault efs_retry_judge_transport(CURLcode code, const char *detail, int os_errno,
                                         struct efs_error *err);

#endif
