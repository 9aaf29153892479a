/* Send one frame: send ENDPOINT FRAME.raw GANTRY_DEG. Build: cc send.c -o send -lzmq -lmsgpackc */
#include <msgpack.h>
#include <stdio.h>
#include <time.h>
#include <zmq.h>
#define TEXT(s) msgpack_pack_str_with_body(&p, s, strlen(s))
static uint16_t pixels[768 * 1024];

int main(int argc, char **argv) {
    FILE *file = argc == 4 ? fopen(argv[2], "rb") : NULL;
    if (!file || fread(pixels, sizeof pixels, 1, file) != 1) return 2;
    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_PUSH);
    zmq_setsockopt(socket, ZMQ_IMMEDIATE, &(int){1}, sizeof(int)); /* Never queue for an absent tracker. */
    zmq_setsockopt(socket, ZMQ_SNDTIMEO, &(int){2000}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){2000}, sizeof(int));
    if (zmq_connect(socket, argv[1])) return 2;
    struct timespec now; timespec_get(&now, TIME_UTC);
    long long ns = now.tv_sec * 1000000000LL + now.tv_nsec;
    char stream[32]; snprintf(stream, sizeof stream, "arc-%lld", ns);
    msgpack_sbuffer header = {0}; msgpack_packer p; msgpack_packer_init(&p, &header, msgpack_sbuffer_write);
    msgpack_pack_map(&p, 8);
    TEXT("v"); msgpack_pack_int(&p, 1); TEXT("stream"); TEXT(stream); TEXT("seq"); msgpack_pack_int(&p, 0);
    TEXT("time_ns"); msgpack_pack_int64(&p, ns); TEXT("sent_unix_ns"); msgpack_pack_int64(&p, ns);
    TEXT("gantry_deg"); msgpack_pack_double(&p, atof(argv[3])); TEXT("dtype"); TEXT("uint16");
    TEXT("shape"); msgpack_pack_array(&p, 2); msgpack_pack_int(&p, 768); msgpack_pack_int(&p, 1024);
    int failed = zmq_send(socket, header.data, header.size, ZMQ_SNDMORE) < 0 || zmq_send(socket, pixels, sizeof pixels, 0) < 0;
    return zmq_close(socket) || zmq_ctx_term(context) || failed;
}
