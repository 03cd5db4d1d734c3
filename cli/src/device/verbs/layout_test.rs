//! Has the C compiler compare `abi.rs` with the real header, from libibverbs-dev.

use super::abi;
use std::io::Write;
use std::process::{Command, Stdio};

fn struct_claim(name: &str, size: usize) -> String {
    let relation = match name {
        "verbs_context" | "ibv_device_attr_ex" | "ibv_qp" => ">=",
        "ibv_port_attr" => "<=",
        _ => "==",
    };
    format!("sizeof(struct {name}) {relation} {size}")
}

fn field_claim(name: &str, field: &str, offset: usize, size: usize) -> String {
    let path = if matches!((name, field), ("ibv_send_wr", "remote_addr" | "rkey")) { "wr.rdma." } else { "" };
    let skipped = match name {
        "verbs_context" => format!("(sizeof(struct {name}) - {})", size_of::<abi::verbs_context>()),
        _ => "0".into(),
    };
    format!(
        "offsetof(struct {name}, {path}{field}) - {skipped} == {offset} && \
         sizeof(((struct {name} *)0)->{path}{field}) == {size}"
    )
}

fn check(claims: impl Iterator<Item = String>) -> Result<(), String> {
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-include", "stddef.h", "-include", "infiniband/verbs.h", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    let source: String = claims.map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")).collect();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

#[test]
fn layouts_and_constants_are_the_headers() {
    let structs = abi::STRUCTS.iter().map(|&(name, size)| struct_claim(name, size));
    let fields = abi::FIELDS.iter().filter(|(_, field, ..)| !field.starts_with('_'));
    let fields = fields.map(|&(name, field, offset, size)| field_claim(name, field, offset, size));
    let constants = abi::CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    if let Err(errors) = check(structs.chain(fields).chain(constants)) {
        panic!("{errors}");
    }
}

#[test]
fn a_wrong_offset_is_caught() {
    let errors = check([field_claim("ibv_sge", "lkey", 8, 4)].into_iter()).unwrap_err();
    assert!(errors.contains("offsetof(struct ibv_sge, lkey)"), "{errors}");
}
