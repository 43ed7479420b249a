/* Catches faults with a signal handler and a jump. */
#include "cache/store/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "cache/util/base.h"

static const int signals[] = {SIGBUS, SIGSEGV};
static struct sigaction earlier[EFS_COUNT(signals)];
static _Thread_local sigjmp_buf *volatile way_out;

void efs_guard_trip(void)
{
    if (way_out)
        siglongjmp(*way_out, 1);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    if (way_out && info->si_code > 0) { /* raised by an access, not sent by a process */
        /* Restoring the mask here spares every guard the system call that would save it. */
        pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
        efs_guard_trip();
    }
    const struct sigaction *next = &earlier[number == SIGSEGV];
    if (next->sa_handler == SIG_DFL || next->sa_handler == SIG_IGN) {
        sigaction(number, next, NULL);
        if (info->si_code <= 0) /* an access faults again by itself */
            raise(number);
    } else if (next->sa_flags & SA_SIGINFO) {
        next->sa_sigaction(number, info, context);
    } else {
        next->sa_handler(number);
    }
}

void efs_guard_install(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < EFS_COUNT(signals); i++) {
        struct sigaction current;
        sigaction(signals[i], NULL, &current);
        if (current.sa_sigaction != on_fault)
            earlier[i] = current;
        sigaction(signals[i], &ours, NULL);
    }
    pthread_mutex_unlock(&lock);
}

int efs_guard(int (*body)(void *argument), void *argument)
{
    sigjmp_buf here;
    sigjmp_buf *outer = way_out;
    if (sigsetjmp(here, 0) != 0) {
        way_out = outer;
        return EFS_GUARD_TRIPPED;
    }
    way_out = &here;
    int rc = body(argument);
    way_out = outer;
    return rc;
}
