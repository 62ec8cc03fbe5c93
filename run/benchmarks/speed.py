"""mpirank beside the fastest peers, on the same 2 cores in the same run. docs/speed.md keeps some of its tables."""

import harness
from als_speed import als_defaults, als_iterations
from kernels import hard_negatives, memory_limits, vector_code
from process_speed import memory, start_up
from query_speed import queries, queries_generated
from request_speed import first_answer, requests
from training_speed import bpr_triplets, kernel_time, svd_generated, svd_speed, two_ranks, validation_cost

if __name__ == "__main__":
    sections = [
        als_iterations,
        als_defaults,
        bpr_triplets,
        svd_speed,
        svd_generated,
        two_ranks,
        kernel_time,
        validation_cost,
        queries,
        queries_generated,
        requests,
        first_answer,
        memory,
        start_up,
        vector_code,
        hard_negatives,
        memory_limits,
    ]
    harness.main(sections, __doc__)
