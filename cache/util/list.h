/* Intrusive circular lists. A link that is in no list is zeroed, so membership can be asked. */
#ifndef EFS_UTIL_LIST_H
#define EFS_UTIL_LIST_H

#include "cache/util/base.h"

struct efs_link {
    struct efs_link *prev, *next;
};

static inline void efs_list_init(struct efs_link *head)
{
    head->prev = head->next = head;
}

static inline bool efs_list_empty(const struct efs_link *head)
{
    return head->next == head;
}

static inline bool efs_linked(const struct efs_link *link)
{
    return link->next != NULL;
}

/* Puts `link` before `at`; with the head as `at`, that is the end of the list. */
static inline void efs_list_append(struct efs_link *at, struct efs_link *link)
{
    link->prev = at->prev;
    link->next = at;
    at->prev->next = link;
    at->prev = link;
}

/* Does nothing to a link that is in no list. */
static inline void efs_list_remove(struct efs_link *link)
{
    if (!efs_linked(link))
        return;
    link->prev->next = link->next;
    link->next->prev = link->prev;
    link->prev = link->next = NULL;
}

/* Removes and returns the first link, or NULL. */
static inline struct efs_link *efs_list_pop(struct efs_link *head)
{
    struct efs_link *link = head->next;
    if (link == head)
        return NULL;
    head->next = link->next;
    link->next->prev = head;
    link->prev = link->next = NULL;
    return link;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `link` names a variable being declared */
#define efs_list_each(link, head)                                                                  \
    for (struct efs_link *link = (head)->next; link != (head); link = link->next)

/* The body may remove `link`, and no other. */
#define efs_list_each_safe(link, head)                                                             \
    for (struct efs_link *link = (head)->next, *link##_after = link->next; link != (head);         \
         link = link##_after, link##_after = link->next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
