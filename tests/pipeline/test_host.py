from studykit import write_study

from kernelstudy.pipeline.host import describe_host
from kernelstudy.study.parse import read_study


def test_a_slurm_node_has_the_cores_of_the_job_and_not_of_the_question(tmp_path):
    launcher = ["env", "SLURM_JOB_CPUS_PER_NODE=4096(x2),8"]
    assert describe_host(read_study(write_study(tmp_path)), [], launcher).machine.cores == 4096
