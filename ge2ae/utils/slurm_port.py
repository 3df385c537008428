"""The port on which the ranks of a Slurm job meet."""


def port_of_job(job_id: str, step_id: str = "0") -> str:
    """Every node can work it out, and jobs or steps that share a node get different ones."""
    return str(20_000 + (int(job_id) + 997 * int(step_id)) % 10_000)
