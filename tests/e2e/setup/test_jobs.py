"""A developer's day, outside and inside. lab/jobs.py says what a job is."""

from lab import forge
from lab.jobs import Job, compare, each
from lab.plan import ALLOWED

PROGRAM = """
#include <stdio.h>
static int twice(int number) { return 2 * number; }
int main(void) { printf("%d\\n", twice(21)); }
"""

JOBS = [
    Job("cmake", "cmake -B build >&2; cmake --build build -j 2 >&2; build/sample", "42",
        files={"main.c": PROGRAM,
               "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(sample C)\n"
                                 "add_executable(sample main.c)\n"},
        after="build/sample"),
    Job("git-clone", f"git clone -q https://{ALLOWED.name}/git/project.git; cat project/README",
        forge.README, says=f"denied {ALLOWED.name}"),
]


@each(JOBS)
def test_a_job_gives_the_same_result_inside(job, fwctl, host, internet):
    compare(job, fwctl, host, internet)
