/* Preloaded, this makes paths with "/nfs" look like NFS. Each lock that MPI-IO waits for adds a byte to
   $NFS_LOCK_LOG. Without that variable all locks fail, as they do where no lock daemon answers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

int statfs(const char *path, struct statfs *about) {
    int (*real)(const char *, struct statfs *) = dlsym(RTLD_NEXT, "statfs");
    int status = real(path, about);
    if (strstr(path, "/nfs")) about->f_type = NFS_SUPER_MAGIC;
    return status;
}

int fcntl(int file, int command, ...) {
    int (*real)(int, int, ...) = dlsym(RTLD_NEXT, "fcntl");
    const char *log = getenv("NFS_LOCK_LOG");
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (!log && (command == F_SETLK || command == F_SETLKW)) return errno = ENOLCK, -1;
    if (command == F_SETLKW) {
        int noted = open(log, O_WRONLY | O_APPEND | O_CREAT, 0600);
        write(noted, ".", 1);
        close(noted);
    }
    return real(file, command, argument);
}

int fcntl64(int file, int command, ...) __attribute__((alias("fcntl")));
