//! `process`: a process of this name runs on the host.

use std::{
    fs,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use readiness_common::{api::NameCheck, daemon::Shared};

use super::{
    Checker, Context, Host, Outcome,
    on_host::{no_procfs, on_host},
};

/// The kernel keeps this many bytes of a name.
const COMM: usize = 15;

pub fn checker(NameCheck { name }: NameCheck, context: &Context) -> Box<dyn Checker> {
    let last = Shared::default();
    on_host(context, move |host| check(host, &name, &mut last.lock()))
}

/// `last` is the process that matched before. While it lives, no scan is needed.
fn check(host: &Host, name: &str, last: &mut Option<PathBuf>) -> Outcome {
    if let Err(error) = sees_process_one(host) {
        let hint = "cannot see process 1 in the host's procfs: the chart does not mount it, or hidepid hides others' processes";
        return Outcome::unknown("ProcfsUnreadable", format!("{hint}: {error}"));
    }
    if !last.as_ref().is_some_and(|process| is_called(process, name)) {
        let entries = match fs::read_dir(&host.proc_root) {
            Ok(entries) => entries.flatten(),
            Err(error) => return no_procfs("the processes", error),
        };
        let numbered =
            entries.filter(|entry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok()));
        *last = numbered.map(|entry| entry.path()).find(|process| is_called(process, name));
    }
    match last {
        Some(_) => Outcome::passed(format!("process {name} is running")),
        None => Outcome::failed("NotFound", format!("no process is called {name}")),
    }
}

/// `hidepid=2` hides the folders of other users' processes, and `hidepid=1` refuses their files.
fn sees_process_one(host: &Host) -> std::io::Result<()> {
    let folder = host.proc_root.join("1");
    match fs::File::open(folder.join("comm")) {
        Err(error) if error.kind() == ErrorKind::NotFound => fs::metadata(folder).map(drop),
        opened => opened.map(drop),
    }
}

/// A process that exits meanwhile reads as empty, and so does not match.
fn is_called(process: &Path, name: &str) -> bool {
    let read = |file: &str| {
        let mut bytes = Vec::with_capacity(64);
        fs::File::open(process.join(file))
            .and_then(|file| file.take(8192).read_to_end(&mut bytes))
            .map_or(Vec::new(), |_| bytes)
    };
    let (name, comm) = (name.as_bytes(), read("comm"));
    let comm = comm.strip_suffix(b"\n").unwrap_or(&comm);
    let matches = if comm.len() == COMM && name.starts_with(comm) {
        // The name may have been cut. It is whole in the first argument, or for a script in one of the next.
        let arguments = read("cmdline");
        let mut programs = arguments
            .split(|byte| b"\0 ".contains(byte))
            .take(3)
            .filter_map(|path| path.rsplit(|byte| *byte == b'/').next());
        programs.find(|program| program.starts_with(comm)).unwrap_or(comm) == name
    } else {
        comm == name
    };
    matches && !read("stat").rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" Z"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_come_from_the_command_line_and_the_dead_do_not_count() {
        let (host, folder) = Host::with(&[
            ("1/comm", "init\n"),
            ("7/comm", "falco\n"),
            ("2/comm", "nvidia-persiste\n"),
            ("2/cmdline", "/usr/bin/nvidia-persistenced\0--verbose\0"),
            ("3/comm", "a-long-script-n\n"),
            ("3/cmdline", "/bin/sh\0/opt/a-long-script-name\0"),
            ("4/comm", "zombie\n"),
            ("4/stat", "4 (zombie) Z 1"),
            ("5/exited", ""),
            ("6/comm", "tail\n"),
            ("6/cmdline", "tail\0/var/log/absent\0"),
        ]);
        let running = |name| check(&host, name, &mut None).reason == "CheckPassed";
        assert_eq!(["falco", "nvidia-persistenced", "a-long-script-name"].map(running), [true; 3]);
        assert_eq!(["falc", "nvidia-persiste", "nvidia-persistence", "zombie", "absent"].map(running), [false; 5]);

        let mut last = None;
        check(&host, "falco", &mut last);
        fs::remove_dir_all(folder.path().join("7")).unwrap();
        assert_eq!(check(&host, "falco", &mut last).reason, "NotFound");
        assert_eq!(check(&Host::with(&[]).0, "falco", &mut None).reason, "ProcfsUnreadable");
    }

    #[test]
    fn without_process_one_nothing_is_known() {
        let (host, _folder) = Host::with(&[("7/comm", "own\n")]);
        for outcome in ["own", "falco"].map(|name| check(&host, name, &mut None)) {
            assert!(outcome.reason == "ProcfsUnreadable" && outcome.message.contains("hidepid"), "{outcome:?}");
        }
    }
}
