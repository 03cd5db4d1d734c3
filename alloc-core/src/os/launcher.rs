//! What a job's launcher tells each process through its environment.

use super::text::variable;

/// The number at the start of the first of these variables that has one. Slurm writes `8(x4),6`.
fn first_number(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| variable(name)?.trim().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

/// This process's rank in its job. An MPI launcher inside an allocation knows better than Slurm.
pub fn rank() -> Option<usize> {
    first_number(&[
        "OMPI_COMM_WORLD_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "MV2_COMM_WORLD_RANK",
        "PALS_RANKID",
        "SLURM_PROCID",
    ])
}

/// How many ranks the job has.
pub fn ranks() -> Option<usize> {
    first_number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
}

/// How many ranks share this node's memory and devices.
pub fn ranks_on_node() -> usize {
    let names = [
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "MPI_LOCALNRANKS",
        "MV2_COMM_WORLD_LOCAL_SIZE",
        "PALS_LOCAL_SIZE",
        "SLURM_STEP_TASKS_PER_NODE",
    ];
    first_number(&names).unwrap_or(1).max(1)
}
