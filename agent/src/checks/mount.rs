//! `mount`: something is mounted at a path on the host.

use std::path::Path;

use super::{Host, Outcome, on_host::no_procfs};

pub fn check(host: &Host, path: &str) -> Outcome {
    // Process 1 is in the host's mount namespace. `self` would show the container's.
    let table = match std::fs::read(host.proc_root.join("1/mountinfo")) {
        Ok(table) => table,
        Err(error) => return no_procfs("1/mountinfo", error),
    };
    let escaped = path.replace('\\', r"\134").replace(' ', r"\040").replace('\t', r"\011").replace('\n', r"\012");
    // One odd line must not spoil the table, as it would with a parser of the whole file.
    let mut points = table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| str::from_utf8(line.split(|byte| *byte == b' ').nth(4)?).ok());
    if points.any(|point| Path::new(point) == Path::new(&escaped)) {
        Outcome::passed(format!("{path} is mounted"))
    } else {
        Outcome::failed("NotFound", format!("nothing is mounted at {path}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_mount_points_count_and_the_containers_do_not() {
        let line = |point: &str| format!("36 35 98:0 /source {point} rw - ext4 /dev/sda rw\n");
        let (host, _folder) = Host::with(&[
            ("1/mountinfo", &(line("/mnt/a") + &line(r"/mnt/b\040c"))),
            ("self/mountinfo", &line("/own")),
        ]);
        let reasons = ["/mnt/a/", "/mnt/b c", "/mnt", "/source", "/own"].map(|path| check(&host, path).reason);
        assert_eq!(reasons, ["CheckPassed", "CheckPassed", "NotFound", "NotFound", "NotFound"]);
    }
}
