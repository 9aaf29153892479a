/* Print each position, or a hold: receive ENDPOINT. Build: cc receive.c -o receive -lzmq -lmsgpackc -lm */
#include <math.h>
#include <msgpack.h>
#include <stdio.h>
#include <time.h>
#include <zmq.h>
static msgpack_object_union get(msgpack_object map, const char *key) {
    for (msgpack_object_kv *at = map.via.map.ptr; at < map.via.map.ptr + map.via.map.size; at++)
        if (at->key.via.str.size == strlen(key) && !memcmp(at->key.via.str.ptr, key, strlen(key))) return at->val.via;
    exit(1);
}
int main(int argc, char **argv) {
    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_SUB);
    if (argc != 2 || zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "track", 5) || zmq_connect(socket, argv[1])) return 2;
    zmq_msg_t part; zmq_msg_init(&part); msgpack_unpacked track = {0}; struct timespec now;
    for (double left_ms = 0;; fflush(stdout)) {
        zmq_setsockopt(socket, ZMQ_RCVTIMEO, &(int){left_ms > 0 ? left_ms : 100}, sizeof(int));
        left_ms = 0;
        if (zmq_msg_recv(&part, socket, 0) >= 0 && zmq_msg_recv(&part, socket, 0) >= 0 /* The topic, then the map. */
            && msgpack_unpack_next(&track, zmq_msg_data(&part), zmq_msg_size(&part), NULL) > 0 && timespec_get(&now, TIME_UTC)) {
            double age_ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6 - get(track.data, "published_unix_ns").u64 / 1e6;
            left_ms = get(track.data, "beam_hold").boolean ? 0 : get(track.data, "valid_for_ms").f64 - fabs(age_ms);
        }
        msgpack_object *mm = left_ms > 0 ? get(track.data, "target_iec_mm").array.ptr : NULL;
        mm ? printf("beam on %f %f %f\n", mm[0].via.f64, mm[1].via.f64, mm[2].via.f64) : puts("hold");
    }
}
