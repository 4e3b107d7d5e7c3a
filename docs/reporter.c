/* A producer for the agent's record socket: it sends an msproftx mark every 10 ms from a start to the
 * next stop, and then exits.
 *
 *     cc reporter.c -o reporter && ./reporter /run/msprof-agent/records.sock
 */
#define _GNU_SOURCE
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { START = 1, STOP = 2 };

struct handle {
    uint64_t switches, switches_hi;
    uint32_t device_count, devices[64], model_id, type;
};

struct mark {
    uint16_t magic, tag;
    uint32_t process, thread, category, event, payload_type;
    uint64_t payload, start, end;
    uint32_t message_type;
    char message[128], reserved[76];
};

int main(int argc, char **argv) {
    const char greeting[] = "{\"device\": 0, \"control\": true}\n";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct pollfd agent = {.fd = socket(AF_UNIX, SOCK_STREAM, 0), .events = POLLIN};
    struct handle command = {0};

    strncpy(address.sun_path, argc > 1 ? argv[1] : "", sizeof address.sun_path - 1);
    if (connect(agent.fd, (struct sockaddr *)&address, sizeof address) ||
        send(agent.fd, greeting, strlen(greeting), MSG_NOSIGNAL) < 0) {
        perror("cannot reach the agent's socket");
        return 1;
    }
    while (command.type != STOP) {
        if (poll(&agent, 1, 10) > 0 && recv(agent.fd, &command, sizeof command, MSG_WAITALL) != sizeof command)
            return 1;
        if (command.type == START) {
            struct mark mark = {.magic = 0x5a5a, .tag = 120, .process = getpid(), .message = "hello from C"};
            struct timespec now;
            clock_gettime(CLOCK_MONOTONIC_RAW, &now);
            mark.start = mark.end = now.tv_sec * 1000000000ull + now.tv_nsec;
            /* Drop a record rather than stall the job. */
            send(agent.fd, &mark, sizeof mark, MSG_NOSIGNAL | MSG_DONTWAIT);
        }
    }
    return 0;
}
