/* The latest reads, by thread. */
#include "fs/witness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REMEMBERED = 1024,
    MAX_REPORTED = 64,
    MAX_REPORT_BYTES = 15000,
    BYTES_BESIDE_A_PATH = 48,
};

struct read {
    pid_t reader;
    struct efs_item file;
    uint64_t offset, length;
};

static struct {
    pthread_mutex_t lock;
    uint64_t next; /* read n is at n modulo REMEMBERED; there is no read 0 */
    struct read reads[REMEMBERED];
} latest = {.lock = PTHREAD_MUTEX_INITIALIZER, .next = 1};

void efs_witness_note(pid_t reader, struct efs_item file, uint64_t offset, uint64_t length)
{
    pthread_mutex_lock(&latest.lock);
    latest.reads[latest.next++ % REMEMBERED] = (struct read){reader, file, offset, length};
    pthread_mutex_unlock(&latest.lock);
}

/* Names are bytes, and JSON takes only UTF-8. */
static void write_escaped(FILE *out, const char *name)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        fprintf(out, *c < ' ' || *c > '~' || strchr("%\"\\", *c) ? "%%%02X" : "%c", *c);
}

/* Returns false if the node is not below `directory`. */
static bool write_path(FILE *out, const struct efs_node *directory, const struct efs_node *node)
{
    if (!node->parent)
        return false;
    if (node->parent != directory) {
        if (!write_path(out, directory, node->parent))
            return false;
        fputc('/', out);
    }
    write_escaped(out, node->name);
    return true;
}

/* The caller frees it. NULL if the file is elsewhere, or without memory. */
static char *path_of(const struct efs_node *directory, struct efs_item file)
{
    const struct efs_strip *strip = efs_strip_of(file.node);
    char row_name[EFS_ROW_NAME_BYTES], *path = NULL;
    struct efs_node named = {.parent = file.node->parent, .name = file.node->name};
    if (strip) {
        efs_strip_name(strip, file.offset / strip->stride_bytes, row_name);
        named.name = row_name;
    }
    size_t length;
    FILE *out = open_memstream(&path, &length);
    if (!out)
        return NULL;
    bool found = write_path(out, directory, &named);
    if (fclose(out) == 0 && found)
        return path;
    free(path);
    return NULL;
}

json_t *efs_witness_report(pid_t reader, const struct efs_node *directory, uint64_t mark)
{
    struct read own[MAX_REPORTED];
    size_t count = 0;
    pthread_mutex_lock(&latest.lock);
    uint64_t next = latest.next;
    /* All threads that the mount cannot see have the id 0. */
    if (mark == 0 || reader == 0)
        mark = next;
    for (mark = efs_max(mark, efs_less(next, REMEMBERED)); mark < next; mark++) {
        if (count < MAX_REPORTED && latest.reads[mark % REMEMBERED].reader == reader)
            own[count++] = latest.reads[mark % REMEMBERED];
    }
    pthread_mutex_unlock(&latest.lock);

    json_t *reads = json_array();
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        char *path = path_of(directory, own[i].file);
        bytes += path ? strlen(path) + BYTES_BESIDE_A_PATH : 0;
        if (path && bytes <= MAX_REPORT_BYTES)
            json_array_append_new(reads, json_pack("[sII]", path, (json_int_t)own[i].offset,
                                                   (json_int_t)own[i].length));
        free(path);
    }
    return json_pack("{sIso}", "mark", (json_int_t)next, "reads", reads);
}
