//! Which process this is. It is read once, as the program may change its environment and its folder later.

use crate::os::launcher;
use crate::os::text::{Text, variable};
use core::ffi::{CStr, c_char, c_void};
use core::fmt::{self, Display, Write};
use core::mem::MaybeUninit;

type Name = Text<100>;

pub struct Identity {
    pub job: Option<Name>,
    pub host: Name,
    pub rank: Option<usize>,
    pub ranks: Option<usize>,
    /// These two are set apart from the rest, which a forked child inherits.
    pub pid: i32,
    pub parent_pid: i32,
    /// Without its arguments, which may hold secrets.
    pub command: Name,
    private_heap_owner: Option<Text<32>>,
}

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

impl Identity {
    pub const UNKNOWN: Self = Self {
        job: None,
        host: Text::EMPTY,
        rank: None,
        ranks: None,
        pid: 0,
        parent_pid: 0,
        command: Text::EMPTY,
        private_heap_owner: None,
    };

    pub fn read() -> Self {
        let mut host = [0u8; 65];
        // SAFETY: the buffer has room for the longest name, and libc keeps the program's name, if any, for good.
        let command = unsafe {
            libc::gethostname(host.as_mut_ptr().cast(), host.len() - 1);
            program_invocation_short_name.as_ref().map_or(c"", |name| CStr::from_ptr(name))
        };
        let name = |bytes: &CStr| Name::of(format_args!("{}", Lossy(bytes.to_bytes())));
        let base_name =
            |path: &'static CStr| Lossy(path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        Self {
            job: job(),
            host: name(CStr::from_bytes_until_nul(&host).unwrap_or_default()),
            rank: launcher::rank(),
            ranks: launcher::ranks(),
            pid: 0,
            parent_pid: 0,
            command: name(command),
            private_heap_owner: private_heap_owner().map(|path| Text::of(format_args!("{}", base_name(path)))),
        }
    }

    /// `JOB_HOST_rankN_pidN`, safe as the name of a file.
    pub fn write_file_stem(&self, out: &mut dyn Write) -> fmt::Result {
        write!(out, "{}_{}", Plain(self.job.as_ref().map_or("local", Name::as_str)), Plain(self.host.as_str()))?;
        if let Some(rank) = self.rank {
            write!(out, "_rank{rank}")?;
        }
        write!(out, "_pid{}", self.pid)?;
        self.private_heap_owner.iter().try_for_each(|owner| write!(out, "_{}", Plain(owner.as_str())))
    }
}

/// Shows a name with only letters, digits, hyphens and inner dots.
struct Plain<'a>(&'a str);

impl Display for Plain<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.char_indices().try_for_each(|(at, c)| {
            out.write_char(match c {
                // Flux's job ids start with this, and a file name that starts with a hyphen is taken for an option.
                'ƒ' => 'f',
                _ if c.is_ascii_alphanumeric() || (c == '.' && at > 0) => c,
                _ => '-',
            })
        })
    }
}

fn job() -> Option<Name> {
    let given = |name: &&str| variable(name).filter(|value| !value.is_empty());
    let names = [
        "FLUX_JOB_ID",
        "SLURM_JOB_ID",
        "PBS_JOBID",
        "LSB_JOBID",
        "PALS_APID",
        "PMIX_NAMESPACE",
        "OMPI_MCA_ess_base_jobid",
        "PMI_JOBID",
    ];
    let job = names.iter().find_map(given)?;
    // Under Flux, mpirun or mpiexec, the step is that of their daemons, and ranks on the first node may have none.
    let has_own_launcher =
        ["FLUX_JOB_ID", "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"].iter().any(|name| given(name).is_some());
    Some(match given(&"SLURM_STEP_ID").filter(|_| !has_own_launcher) {
        Some(step) => Name::of(format_args!("{job}.{step}")),
        None => Name::of(format_args!("{job}")),
    })
}

/// The library or program that holds this heap, unless that is also the process's malloc. A Rust program and each of its
/// plug-ins may have a heap of their own, beside a preloaded one.
fn private_heap_owner() -> Option<&'static CStr> {
    let object_at = |address: *const c_void| {
        let mut object = MaybeUninit::uninit();
        // SAFETY: `object` has room for the answer, and is filled if the call succeeds.
        unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
    };
    let (own, mallocs) = (object_at(private_heap_owner as *const c_void)?, object_at(libc::malloc as *const c_void)?);
    // SAFETY: the loader keeps the name for as long as this code is loaded.
    (own.dli_fbase != mallocs.dli_fbase && !own.dli_fname.is_null()).then(|| unsafe { CStr::from_ptr(own.dli_fname) })
}

/// Shows bytes as UTF-8, with a replacement character for each sequence that is not.
pub struct Lossy<'a>(pub &'a [u8]);

impl Display for Lossy<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            out.write_str(chunk.valid())?;
            if chunk.invalid().is_empty() { Ok(()) } else { out.write_char(char::REPLACEMENT_CHARACTER) }
        })
    }
}
