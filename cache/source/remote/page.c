/* Collects a listing page, up to a ceiling. */
#include "cache/source/remote/page.h"

#include "cache/source/net/retry.h"
#include "cache/util/text.h"

#define PROGRESS_BYTES (16 * EFS_KIB)

enum efs_step efs_page_begin(struct efs_page *page, struct efs_call *call,
                             const struct efs_reply *reply)
{
    efs_buffer_clear(&page->text);
    if (reply->status == 200 || reply->status == 203)
        return efs_page_add(page, call, "", 0);
    efs_retry_judge_status(reply->status, &call->error);
    return EFS_STEP_FAIL;
}

enum efs_step efs_page_add(struct efs_page *page, struct efs_call *call, const char *bytes,
                           size_t length)
{
    int rc = efs_buffer_append(&page->text, bytes, length);
    if (rc == -E2BIG)
        efs_error_set(&call->error, -EIO,
                      "the listing is larger than %s; split the directory into subdirectories",
                      efs_text_bytes(page->text.limit).text);
    else if (rc < 0)
        efs_error_set(&call->error, -EIO, "no memory for the listing; lower --memory");
    if (rc < 0)
        return EFS_STEP_FAIL;
    if (page->text.length >= page->credited_bytes + PROGRESS_BYTES) {
        page->credited_bytes = page->text.length;
        efs_call_progress(call);
    }
    return EFS_STEP_GO_ON;
}
