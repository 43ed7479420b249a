/* The process's log. Any thread may write; library code is silent until a sink is set. */
#ifndef EFS_UTIL_LOG_H
#define EFS_UTIL_LOG_H

#include "cache/util/base.h"

/* Receives one printable line without its newline. Calls do not overlap. */
typedef void efs_log_sink(const char *line, void *context);

void efs_log_set_sink(efs_log_sink *sink, void *context);

/* Logs something that the user should know, escaped as efs_text_printable() does. A flood is cut
 * to a few lines a second, and the next line says how many were left out. */
void efs_log(const char *format, ...) EFS_PRINTF(1, 2);

#endif
