/* Logs the addresses that a call connects or sends to. */
#include "observer.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

static void log_contact(const char *reach, const char *address)
{
    if (log_is_news(reach, address))
        log_record("connect", "%s %s", reach, address);
}

static bool is_loopback(const uint8_t ipv4[4])
{
    return ipv4[0] == 127 || memcmp(ipv4, "\0\0\0\0", 4) == 0;
}

static void contact_ipv4(const struct sockaddr_in *address)
{
    char host[INET_ADDRSTRLEN], text[64];
    inet_ntop(AF_INET, &address->sin_addr, host, sizeof host);
    snprintf(text, sizeof text, "%s:%u", host, ntohs(address->sin_port));
    log_contact(is_loopback((const uint8_t *)&address->sin_addr) ? "loopback" : "network", text);
}

static void contact_ipv6(const struct sockaddr_in6 *address)
{
    char host[INET6_ADDRSTRLEN], text[64];
    const struct in6_addr *ip = &address->sin6_addr;
    inet_ntop(AF_INET6, ip, host, sizeof host);
    snprintf(text, sizeof text, "[%s]:%u", host, ntohs(address->sin6_port));
    bool is_local = IN6_IS_ADDR_LOOPBACK(ip) || IN6_IS_ADDR_UNSPECIFIED(ip) ||
                    (IN6_IS_ADDR_V4MAPPED(ip) && is_loopback(ip->s6_addr + 12));
    log_contact(is_local ? "loopback" : "network", text);
}

static void contact_unix(pid_t thread, char *name, size_t size)
{
    place socket_file;
    if (!name[0]) { /* an abstract name, written as ss writes it */
        for (size_t i = 0; i < size; i++)
            name[i] = name[i] ? name[i] : '@';
        log_contact("unix", name);
    } else if (target_resolve(thread, AT_FDCWD, name, true, &socket_file) && socket_file.exists) {
        log_contact("unix", socket_file.path); /* the C library tries nscd's socket, which seldom exists */
    }
}

void before_contact(pid_t thread, uint64_t address, uint64_t size)
{
    union {
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_storage any;
        char bytes[sizeof(struct sockaddr_storage) + 1]; /* so that a name always ends with a NUL */
    } to = {.bytes = {0}};
    size_t start = offsetof(struct sockaddr_un, sun_path);
    size = (uint32_t)size < sizeof to.any ? (uint32_t)size : sizeof to.any;
    if (!address || size <= start || !target_read(thread, address, &to, size))
        return;
    if (to.any.ss_family == AF_INET) {
        contact_ipv4(&to.ipv4);
    } else if (to.any.ss_family == AF_INET6) {
        contact_ipv6(&to.ipv6);
    } else if (to.any.ss_family == AF_UNIX) {
        contact_unix(thread, to.bytes + start, size - start);
    } else if (to.any.ss_family != AF_UNSPEC && to.any.ss_family != AF_NETLINK) {
        char text[32];
        snprintf(text, sizeof text, "family-%u", to.any.ss_family);
        log_contact("network", text);
    }
}

void before_messages(pid_t thread, uint64_t headers, unsigned count)
{
    struct msghdr header;
    for (unsigned i = 0; i < count && i < UIO_MAXIOV; i++)
        if (target_read(thread, headers + i * sizeof(struct mmsghdr), &header, sizeof header))
            before_contact(thread, (uintptr_t)header.msg_name, header.msg_namelen);
}
