// Mock of NVIDIA's graphics driver for fork_test.cc. Its exit handlers print their names; the real ones hang.
#include <stdio.h>
#include <stdlib.h>

static void report_exit_handler(void) { fputs("driver_handler ", stderr); }

__attribute__((constructor)) static void register_exit_handler(void) { atexit(report_exit_handler); }
__attribute__((destructor)) static void report_destructor(void) { fputs("driver_destructor ", stderr); }
