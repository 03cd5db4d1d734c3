//! What a job's launcher tells each process through its environment.
//!
//! Launchers nest, and the innermost knows best: torchrun runs under any other, `mpirun` in a Flux or Slurm allocation,
//! and Flux under Slurm. Each list here is in that order.

use super::text::variable;

fn number(name: &str) -> Option<usize> {
    variable(name)?.trim().parse().ok()
}

fn first_number(names: &[&str]) -> Option<usize> {
    names.iter().copied().find_map(number)
}

/// torchrun's `RANK` and `WORLD_SIZE` are common words, so they count only beside this variable of its own.
fn torchrun_ranks_on_node() -> Option<usize> {
    number("LOCAL_WORLD_SIZE")
}

/// The variable that holds this process's rank.
pub fn rank_variable() -> Option<&'static str> {
    let names = [
        "OMPI_COMM_WORLD_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "MV2_COMM_WORLD_RANK",
        "PALS_RANKID",
        "FLUX_TASK_RANK",
        "SLURM_PROCID",
    ];
    torchrun_ranks_on_node().map(|_| "RANK").into_iter().chain(names).find(|name| number(name).is_some())
}

/// This process's rank in its job.
pub fn rank() -> Option<usize> {
    number(rank_variable()?)
}

/// How many ranks the job has.
pub fn ranks() -> Option<usize> {
    let names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS"];
    torchrun_ranks_on_node().and_then(|_| number("WORLD_SIZE")).or_else(|| first_number(&names))
}

/// How many ranks share this node's memory and devices.
pub fn ranks_on_node() -> usize {
    let names = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE"];
    // Flux gives no count for the node, so an even spread is assumed.
    let flux = || Some(number("FLUX_JOB_SIZE")?.div_ceil(number("FLUX_JOB_NNODES")?.max(1)));
    let slurm = || slurm_tasks_on_node(variable("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID"));
    torchrun_ranks_on_node().or_else(|| first_number(&names)).or_else(flux).or_else(slurm).unwrap_or(1).max(1)
}

/// Slurm lists every node's tasks, as in `8(x4),6`. For an unknown node this takes the most, which errs on the side of
/// small shares.
fn slurm_tasks_on_node(list: &str, node: Option<usize>) -> Option<usize> {
    let mut groups = list.split(',').map_while(|group| {
        let (tasks, nodes) = group.trim().trim_end_matches(')').split_once("(x").unwrap_or((group.trim(), "1"));
        tasks.parse::<usize>().ok().zip(nodes.parse::<usize>().ok())
    });
    let most = groups.clone().map(|(tasks, _)| tasks).max();
    let mut nodes_so_far = 0usize;
    let own = groups.find(|&(_, nodes)| {
        nodes_so_far = nodes_so_far.saturating_add(nodes);
        node.is_some_and(|node| node < nodes_so_far)
    });
    own.map(|(tasks, _)| tasks).or(most)
}

/// Whether a program of this name is a shell, which does its work by starting others.
pub fn is_shell(name: &str) -> bool {
    ["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"].contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_list_is_read_at_this_node() {
        let on = |list, nodes: [Option<usize>; 3]| nodes.map(|node| slurm_tasks_on_node(list, node).unwrap());
        assert_eq!(on("1,127", [Some(0), Some(1), None]), [1, 127, 127]);
        assert_eq!(on("8(x4),6", [Some(3), Some(4), Some(5)]), [8, 6, 8]);
        assert_eq!(slurm_tasks_on_node("many", None), None);
    }
}
