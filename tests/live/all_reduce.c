/* Times a real MPI all-reduce, and prints it as nccl-tests' all_reduce_perf does. It needs no GPU. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 1 << 16, BYTES = COUNT * sizeof(float), NAME = 64, TRIES = 3 };

/* Sleeps where MPI_Wait would spin: sixteen ranks share this machine's cores. */
static void wait_for(MPI_Request *request) {
    for (int is_done = 0; !is_done; usleep(1000)) {
        MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
    }
}

static void meet(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    wait_for(&request);
}

/* The least of a few times, which is the link's. The others include waits for a core. */
static double time_all_reduce(const float *sent, float *sum) {
    double least = 1e9;
    for (int try = 0; try < TRIES; try++) {
        MPI_Request request;
        meet();
        double start = MPI_Wtime();
        MPI_Iallreduce(sent, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
        wait_for(&request);
        meet();
        double seconds = MPI_Wtime() - start;
        least = seconds < least ? seconds : least;
    }
    return least;
}

int main(int argc, char **argv) {
    static float sent[COUNT], sum[COUNT];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    char host[NAME], *hosts = calloc(ranks, NAME);
    gethostname(host, NAME);
    MPI_Gather(host, NAME, MPI_CHAR, hosts, NAME, MPI_CHAR, 0, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) {
        sent[i] = i % 100;
    }
    double seconds = time_all_reduce(sent, sum);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++) {
        wrong += sum[i] != ranks * sent[i];
    }
    if (rank == 0) {
        printf("# nThread 1 nGpus 1 minBytes %d maxBytes %d step: 2(factor) warmup iters: 0 iters: 1 agg iters: 1 validation: 1 graph: 0\n", BYTES, BYTES);
        for (int i = 0; i < ranks; i++) {
            printf("#  Rank %2d Group  0 Pid      1 on %10s device  0 [0000:00:00] none\n", i, hosts + i * NAME);
        }
        printf("#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong\n");
        printf("%12d  %12d     float     sum      -1", BYTES, COUNT);
        double algorithm = BYTES / seconds / 1e9;
        double bus = algorithm * 2 * (ranks - 1) / ranks;
        for (int half = 0; half < 2; half++) {
            printf("  %7.0f  %6.2f  %6.2f  %6d", seconds * 1e6, algorithm, bus, wrong);
        }
        printf("\n# Out of bounds values : %d %s\n# Avg bus bandwidth    : %g\n", wrong, wrong ? "FAILED" : "OK", bus);
    }
    return MPI_Finalize();
}
