/* cc -o client client.c -lzmq && ./client ipc:///run/edge-daemon/query.sock photo.jpg */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zmq.h>

static int fail(const char *what) {
    perror(what);
    return 2;
}

int main(int count, char **arguments) {
    if (count != 3) return fputs("usage: client ENDPOINT IMAGE\n", stderr), 2;
    struct stat about;
    int file = open(arguments[2], O_RDONLY);
    if (file < 0 || fstat(file, &about)) return fail(arguments[2]);
    void *image = mmap(NULL, about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (image == MAP_FAILED) return fail(arguments[2]);

    const char *header = "{\"op\": \"classify\"}";
    int patience = 30000; /* ms; after a time-out, a REQ socket must be closed and made again */
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_REQ);
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &patience, sizeof patience);
    zmq_msg_t reply;
    zmq_msg_init(&reply);
    if (zmq_connect(socket, arguments[1]) || zmq_send(socket, header, strlen(header), ZMQ_SNDMORE) < 0 ||
        zmq_send(socket, image, about.st_size, 0) < 0 || zmq_msg_recv(&reply, socket, 0) < 0)
        return fail("no answer from the daemon");
    printf("%.*s\n", (int)zmq_msg_size(&reply), (char *)zmq_msg_data(&reply));
    return 0;
}
