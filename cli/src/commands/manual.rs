//! The man pages and shell completions, made from the definitions that `--help` shows.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use rdmalloc_core::os::settings;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub const COMPLETIONS_EXAMPLES: &str = "\
source <(rdmalloc completions bash)
rdmalloc completions fish > ~/.config/fish/completions/rdmalloc.fish";

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManPages {
    dir: PathBuf,
}

const EXAMPLES_HEADING: &str = "Examples:";

/// The end of a command's `--help`.
pub fn examples(lines: &str) -> String {
    let style = crate::terminal::BOLD.underline();
    format!("{style}{EXAMPLES_HEADING}{style:#}\n  {}", lines.replace('\n', "\n  "))
}

pub fn print_completions(mut program: Command, arguments: &Completions) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut program, "rdmalloc", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_man_pages(program: Command, arguments: &ManPages) -> Result<ExitCode> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()).chain([&program]) {
        write_man_page(command, &arguments.dir)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_man_page(command: &Command, folder: &Path) -> Result<()> {
    let help_ending = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let page = Man::new(command.clone().after_help(None)).source(concat!("rdmalloc ", env!("CARGO_PKG_VERSION")));
    let mut file = File::create(folder.join(page.get_filename()))?;
    page.render(&mut file)?;

    let mut ending = Roff::new();
    ending.control("SH", ["EXAMPLES"]).control("nf", []);
    for example in help_ending.lines().skip(1) {
        ending.text([roman(example.trim())]);
    }
    ending.control("fi", []);
    if command.has_subcommands() {
        ending.control("SH", ["ENVIRONMENT"]);
        for setting in settings::ALL {
            let default = Some(setting.default_text().to_string()).filter(|default| !default.is_empty());
            ending
                .control("TP", [])
                .text([bold(setting.name), roman(format!(" [default: {}]", default.as_deref().unwrap_or("none")))]);
            ending.text([roman(setting.help)]);
        }
    }
    ending.control("SH", ["SEE ALSO"]);
    ending.text([roman("The manual, in share/doc/rdmalloc.")]);
    Ok(ending.to_writer(&mut file)?)
}
