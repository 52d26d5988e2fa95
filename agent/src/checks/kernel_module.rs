//! `kernelModule`: a loadable module is live. One that is built into the kernel is not listed.

use super::{Host, Outcome, on_host::no_procfs};

pub fn check(host: &Host, name: &str) -> Outcome {
    let modules = match std::fs::read_to_string(host.proc_root.join("modules")) {
        Ok(modules) => modules,
        Err(error) => return no_procfs("modules", error),
    };
    // modprobe treats the two characters alike, and the kernel lists underscores.
    let listed = name.replace('-', "_");
    let line =
        modules.lines().find(|line| line.split(' ').next().is_some_and(|module| module.replace('-', "_") == listed));
    match line.map(|line| line.split(' ').nth(4)) {
        Some(Some(state @ ("Loading" | "Unloading"))) => {
            Outcome::failed("NotLive", format!("module {name} is {state}"))
        }
        Some(_) => Outcome::passed(format!("module {name} is loaded")),
        None => Outcome::failed("NotFound", format!("module {name} is not loaded")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_names_match_with_either_separator() {
        let (host, _folder) = Host::with(&[("modules", "nvidia_uvm 1 0 - Live 0x0 (POE)\nzfs 1 1 - Loading 0x0\n")]);
        let reasons = ["nvidia-uvm", "nvidia_uvm", "nvidia", "zfs"].map(|name| check(&host, name).reason);
        assert_eq!(reasons, ["CheckPassed", "CheckPassed", "NotFound", "NotLive"]);
        assert_eq!(check(&Host::with(&[]).0, "zfs").reason, "ProcfsUnreadable");
    }
}
