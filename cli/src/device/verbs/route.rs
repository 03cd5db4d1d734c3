//! Chooses the port to connect through, and finds its address.

use super::abi::*;
use super::adapter::{Adapter, Port};
use crate::device::Choice;
use crate::problem::Problem;
use anyhow::{Result, anyhow, bail, ensure};

/// The first active port that fits the choice, or else what is wrong with the first that might have.
pub fn choose(choice: &Choice) -> Result<(Adapter, Port)> {
    let adapters = Adapter::all()?;
    let names = adapters.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let mut first_error = None;
    for (_, adapter) in adapters.into_iter().filter(|(name, _)| choice.device.as_ref().is_none_or(|own| own == name)) {
        match adapter.map_err(Into::into).and_then(|adapter| Ok((active_port(&adapter, choice.port)?, adapter))) {
            Ok((port, adapter)) => return Ok((adapter, port)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let wanted = choice.device.as_deref().unwrap_or_default();
    Err(first_error.unwrap_or_else(|| anyhow!("there is no verbs device named {wanted}; this machine has {names}")))
}

pub fn has_active_port() -> bool {
    choose(&Choice::default()).is_ok()
}

fn active_port(adapter: &Adapter, number: Option<u8>) -> Result<Port> {
    let ports = adapter.ports.iter().filter(|port| number.is_none_or(|number| number == port.number));
    let Some(port) = ports.min_by_key(|port| !port.is_active()) else {
        bail!("{} has no port {}; it has {}", adapter.name, number.unwrap_or(1), adapter.ports.len());
    };
    let down = Problem::new(format!("{} port {} is {}", adapter.name, port.number, port.state), port.cure_when_down());
    ensure!(port.is_active(), down);
    Ok(port.clone())
}

/// The address of the port itself: its LID on InfiniBand, and a GID on RoCE or where the user names one.
pub fn path(adapter: &Adapter, port: &Port, gid_index: Option<u8>) -> Result<ibv_ah_attr> {
    let mut path = ibv_ah_attr { dlid: port.attributes.lid, port_num: port.number, ..Default::default() };
    let needs_gid = port.is_ethernet() || port.attributes.flags & IBV_QPF_GRH_REQUIRED != 0;
    if needs_gid || gid_index.is_some() {
        let sgid_index = gid_index.or_else(|| adapter.best_gid_index(port)).unwrap_or(0);
        let dgid = adapter.gid(port, sgid_index).ok_or_else(|| {
            let cause = format!("{} port {} has no GID at index {sgid_index}", adapter.name, port.number);
            Problem::new(
                cause,
                "`ibv_devinfo -v` lists them. On RoCE, each address of the network interface makes one.",
            )
        })?;
        path.grh = ibv_global_route { dgid, sgid_index, hop_limit: 1, ..Default::default() };
        path.is_global = 1;
    }
    Ok(path)
}
