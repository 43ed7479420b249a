/* The operands and options of a mount. */
#include "tools/cli/options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cache/util/text.h"

#define DEFAULT_TIMEOUT_MS (UINT64_C(5) * 60 * 1000)
#define LEAST_TIMEOUT_MS 100
#define MOST_TIMEOUT_MS (UINT64_C(365) * 24 * 3600 * 1000)

enum {
    CACHE_DIR = 256,
    CACHE_SIZE,
    MEMORY,
    TIMEOUT,
    ENDPOINT,
    PREFETCH,
    ALLOW_OTHER,
    LOG,
    EXPAND,
    FLAT_HDF5,
    LABELS,
    CLASSES,
    OVERLAY,
};

static const struct option known[] = {
    {"cache-dir", required_argument, NULL, CACHE_DIR},
    {"cache-size", required_argument, NULL, CACHE_SIZE},
    {"memory", required_argument, NULL, MEMORY},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"endpoint", required_argument, NULL, ENDPOINT},
    {"prefetch", required_argument, NULL, PREFETCH},
    {"allow-other", no_argument, NULL, ALLOW_OTHER},
    {"log", required_argument, NULL, LOG},
    {"expand", no_argument, NULL, EXPAND},
    {"flat-hdf5", no_argument, NULL, FLAT_HDF5},
    {"labels", required_argument, NULL, LABELS},
    {"classes", required_argument, NULL, CLASSES},
    {"overlay", required_argument, NULL, OVERLAY},
    {"foreground", no_argument, NULL, 'f'},
    EFS_LAST_OPTIONS,
};

struct parse {
    const struct efs_command *command;
    struct efs_mount_options *options;
};

static bool read_prefetch(const char *text, enum efs_prefetch *out)
{
    for (enum efs_prefetch mode = EFS_PREFETCH_OFF; mode <= EFS_PREFETCH_AUTO; mode++) {
        if (strcasecmp(text, efs_prefetch_name(mode)) == 0) {
            *out = mode;
            return true;
        }
    }
    return false;
}

/* Adds names, without the blanks around them. False if there is none, or there are too many. */
static bool add_classes(struct efs_buffer *classes, const char *list)
{
    size_t before = classes->length;
    for (size_t length; *(list += strspn(list, ", ")); list += length) {
        length = strcspn(list, ",");
        while (list[length - 1] == ' ')
            length--;
        efs_buffer_printf(classes, "%s%.*s", classes->length ? "," : "", (int)length, list);
    }
    return classes->length > before && !classes->error;
}

/* Returns NULL, or what the option takes instead. */
static const char *set(struct efs_mount_options *options, int option, const char *value)
{
    struct efs_dataset_config *dataset = &options->config.dataset;
    switch (option) {
    case CACHE_DIR:
        dataset->cache_dir = value;
        return *value ? NULL : "a directory";
    case CACHE_SIZE:
        return efs_text_to_bytes(value, &dataset->cache_bytes) &&
                       (dataset->cache_bytes == 0 || dataset->cache_bytes >= EFS_MIB)
                   ? NULL
                   : "0, or a size of 1M or more such as 512M or 1.5G";
    case MEMORY:
        return efs_text_to_bytes(value, &dataset->memory_bytes) &&
                       dataset->memory_bytes >= EFS_MIN_MEMORY_BYTES
                   ? NULL
                   : "a size of 4M or more, such as 512M or 1.5G";
    case TIMEOUT:
        return efs_text_to_ms(value, &dataset->timeout_ms) &&
                       dataset->timeout_ms >= LEAST_TIMEOUT_MS &&
                       dataset->timeout_ms <= MOST_TIMEOUT_MS
                   ? NULL
                   : "a time between 100ms and a year, such as 30s or 5m";
    case ENDPOINT:
        dataset->endpoint = value;
        return *value ? NULL : "a URL";
    case PREFETCH:
        return read_prefetch(value, &dataset->prefetch) ? NULL : "auto, plan, sequential or off";
    case LOG:
        options->config.log_path = value;
        return *value ? NULL : "a file name";
    case OVERLAY:
        if (options->config.overlay && strcmp(options->config.overlay, value) != 0)
            return "one directory for a mount";
        options->config.overlay = value;
        return *value ? NULL : "a directory";
    case EXPAND:
        dataset->unpack.expand = true;
        return NULL;
    case FLAT_HDF5:
        dataset->unpack.flat_hdf5 = true;
        return NULL;
    case LABELS:
        if (dataset->unpack.labels && strcmp(dataset->unpack.labels, value) != 0)
            return "one dataset for a mount";
        dataset->unpack.labels = value;
        return *value && strlen(value) <= EFS_PATH_MAX ? NULL : "the name of a dataset";
    case CLASSES:
        return add_classes(&options->classes, value) ? NULL : "up to 1 MiB of names, such as 3,5,8";
    case ALLOW_OTHER:
        options->config.allow_other = true;
        return NULL;
    default:
        options->foreground = true;
        return NULL;
    }
}

static int take(void *context, int option, const char *value)
{
    struct parse *parse = context;
    const char *wanted = set(parse->options, option, value);
    if (!wanted)
        return EFS_GO_ON;
    const struct option *entry = known;
    while (entry->val != option)
        entry++;
    return efs_cli_misuse(parse->command, "--%s takes %s, not \"%s\"", entry->name, wanted, value);
}

/* Returns a copy of an argument, and overwrites the login and query of a URL in it. */
static char *take_secret(const char *argument)
{
    char *copy = strdup(argument), *host = strstr(argument, "://");
    if (!host)
        return copy;
    host += strlen("://");
    char *at = memrchr(host, '@', strcspn(host, "/")), *query = strchr(host, '?');
    if (at)
        memset(host, '*', (size_t)(at - host));
    if (query)
        memset(query + 1, '*', strlen(query + 1));
    return copy;
}

int efs_options_parse(const struct efs_command *command, int argc, char **argv,
                      struct efs_mount_options *out)
{
    *out = (struct efs_mount_options){.classes.limit = EFS_MIB,
                                      .config.dataset = {.cache_bytes = EFS_CACHE_SIZE_DEFAULT,
                                                         .memory_bytes = EFS_GIB,
                                                         .timeout_ms = DEFAULT_TIMEOUT_MS,
                                                         .prefetch = EFS_PREFETCH_AUTO}};
    struct efs_syntax syntax = {.command = command,
                                .options = known,
                                .letters = "f",
                                .least_operands = 2,
                                .most_operands = 2,
                                .take = take};
    struct parse parse = {command, out};
    int status = efs_cli_parse(&syntax, argc, argv, &parse);
    if (status != EFS_GO_ON)
        return status;
    if (!*argv[0] || !*argv[1])
        return efs_cli_misuse(command, "the %s is empty", *argv[0] ? "mount point" : "source");
    struct efs_dataset_config *dataset = &out->config.dataset;
    dataset->unpack.classes = out->classes.data;
    if (dataset->unpack.classes && !dataset->unpack.labels)
        return efs_cli_misuse(command, "--classes chooses among the values of --labels; add that");
    if (dataset->unpack.labels && dataset->unpack.flat_hdf5)
        return efs_cli_misuse(command,
                              "--labels is for a file shown as a tree; leave out --flat-hdf5");
    const char *endpoint = dataset->endpoint;
    dataset->location = out->location = take_secret(argv[0]);
    dataset->endpoint = out->endpoint = endpoint ? take_secret(endpoint) : NULL;
    out->config.mountpoint = argv[1];
    if (!out->location || (endpoint && !out->endpoint)) {
        efs_cli_say("out of memory");
        return EFS_EXIT_FAILURE;
    }
    return EFS_GO_ON;
}

void efs_options_free(struct efs_mount_options *options)
{
    free(options->location);
    free(options->endpoint);
    efs_buffer_free(&options->classes);
}
