//! Finds verbs devices, and asks what they can do.

use super::abi::*;
use super::library::{Library, Owned, library, succeeded, text};
use crate::problem::Problem;
use std::net::Ipv6Addr;
use std::{fs, io, mem};

/// An open verbs device.
pub struct Adapter {
    pub name: String,
    pub firmware: String,
    pub max_regions: u64,
    pub max_region_length: u64,
    pub on_demand: bool,
    pub implicit_on_demand: bool,
    pub ports: Vec<Port>,
    pub(super) verbs: &'static Library,
    pub(super) context: Owned<ibv_context>,
}

/// A device's name, and the device if it could be opened.
pub type Listed = (String, Result<Adapter, Problem>);

#[derive(Clone)]
pub struct Port {
    pub number: u8,
    pub state: String,
    pub(super) attributes: ibv_port_attr,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.attributes.state == IBV_PORT_ACTIVE
    }

    pub fn is_ethernet(&self) -> bool {
        self.attributes.link_layer == IBV_LINK_LAYER_ETHERNET
    }

    pub fn link(&self) -> &'static str {
        if self.is_ethernet() { "RoCE" } else { "InfiniBand" }
    }

    pub fn cure_when_down(&self) -> &'static str {
        if self.is_ethernet() {
            "Check the cable, and that its network interface is up and has an address (`rdma link` names it)."
        } else {
            "Check the cable, and that a subnet manager runs on the fabric."
        }
    }
}

impl Adapter {
    /// Every device. There is at least one.
    pub fn all() -> Result<Vec<Listed>, Problem> {
        let verbs = library()?;
        let mut count = 0;
        // SAFETY: the list holds `count` devices, which stay valid until it is freed, and after that if they are open.
        unsafe {
            let list = (verbs.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Err(no_device());
            }
            let devices = std::slice::from_raw_parts(list, count as usize).iter().map(|&device| {
                let name = text((verbs.ibv_get_device_name)(device));
                let adapter = Owned::new((verbs.ibv_open_device)(device), verbs.ibv_close_device)
                    .and_then(|context| Self::query(verbs, &name, context));
                let cure = "Give this user, or this container, read and write access to /dev/infiniband/uverbs*.";
                let adapter = adapter.map_err(|error| Problem::new(format!("{name} cannot be opened: {error}"), cure));
                (name, adapter)
            });
            let devices: Vec<_> = devices.collect();
            (verbs.ibv_free_device_list)(list);
            if devices.is_empty() { Err(no_device()) } else { Ok(devices) }
        }
    }

    fn query(verbs: &'static Library, name: &str, context: Owned<ibv_context>) -> io::Result<Self> {
        let mut device = ibv_device_attr::default();
        // SAFETY: the context is open.
        succeeded(unsafe { (verbs.ibv_query_device)(context.as_ptr(), &mut device) })?;
        let ports = (1..=device.phys_port_cnt).map(|number| {
            let mut attributes = ibv_port_attr::default();
            // SAFETY: the context is open, and every state has a name.
            let state = unsafe {
                succeeded((verbs.ibv_query_port)(context.as_ptr(), number, &mut attributes))?;
                text((verbs.ibv_port_state_str)(attributes.state))
            };
            Ok(Port { number, state: state.to_lowercase().replace("port_", ""), attributes })
        });
        let paging = on_demand_capabilities(&context);
        Ok(Self {
            name: name.into(),
            // SAFETY: libibverbs terminates the version.
            firmware: unsafe { text(device.fw_ver.as_ptr()) },
            max_regions: device.max_mr.unsigned_abs().into(),
            max_region_length: device.max_mr_size,
            on_demand: paging & IBV_ODP_SUPPORT != 0,
            implicit_on_demand: paging & IBV_ODP_SUPPORT_IMPLICIT != 0,
            ports: ports.collect::<io::Result<_>>()?,
            verbs,
            context,
        })
    }

    /// The GID at `index`, unless that entry is empty.
    pub(super) fn gid(&self, port: &Port, index: u8) -> Option<[u64; 2]> {
        let mut gid = [0; 2];
        // SAFETY: the context is open.
        let result = unsafe { (self.verbs.ibv_query_gid)(self.context.as_ptr(), port.number, index.into(), &mut gid) };
        (result == 0 && gid[1] != 0).then_some(gid)
    }

    /// The index of the GID that is likeliest to carry traffic on a RoCE port.
    pub(super) fn best_gid_index(&self, port: &Port) -> Option<u8> {
        let indices = (0..port.attributes.gid_tbl_len).map_while(|index| u8::try_from(index).ok());
        let ranked = indices.filter_map(|index| {
            let [prefix, interface] = self.gid(port, index)?.map(|half| u128::from(u64::from_be(half)));
            let address = Ipv6Addr::from(prefix << 64 | interface);
            let kind = format!("/sys/class/infiniband/{}/ports/{}/gid_attrs/types/{index}", self.name, port.number);
            let is_v2 = fs::read_to_string(kind).is_ok_and(|kind| kind.trim() == "RoCE v2");
            Some((!is_v2, address.to_ipv4_mapped().is_none(), address.is_unicast_link_local(), index))
        });
        ranked.min().map(|(.., index)| index)
    }
}

/// What the header's inline `ibv_query_device_ex` does.
fn on_demand_capabilities(context: &Owned<ibv_context>) -> u64 {
    let (context, before) = (context.as_ptr(), mem::offset_of!(verbs_context, context));
    let mut attributes = ibv_device_attr_ex::default();
    // SAFETY: a context that says that it is extended ends a `verbs_context` of `sz` bytes.
    unsafe {
        let extended = context.wrapping_byte_sub(before).cast::<verbs_context>();
        if (*context).abi_compat == usize::MAX
            && (*extended).sz >= size_of::<verbs_context>()
            && let Some(query) = (*extended).query_device_ex
            && query(context, std::ptr::null(), &mut attributes, size_of_val(&attributes)) == 0
        {
            return attributes.odp_caps.general_caps;
        }
    }
    0
}

fn no_device() -> Problem {
    if fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some()) {
        let cure = "Load the ib_uverbs module and install the device's provider (ibverbs-providers on Debian). Pass \
                    /dev/infiniband into a container.";
        Problem::new("the kernel has an RDMA device that libibverbs cannot use", cure)
    } else {
        let cure = "Load the NIC's driver, or make a software one as root: `rdma link add rxe0 type rxe netdev eth0`.";
        Problem::new("there is no verbs device", cure)
    }
}
