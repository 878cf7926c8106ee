/* churn MIB SECONDS
 *
 * Writes to the pages of that memory for that long, in an order that no readahead can follow.
 */
#include <stdlib.h>
#include <time.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    size_t pages = (size_t)atol(argv[1]) * 256;
    volatile char *memory = malloc(pages * 4096);
    time_t end = time(NULL) + atoi(argv[2]);
    while (time(NULL) < end) memory[random() % pages * 4096] = 1;
    return 0;
}
