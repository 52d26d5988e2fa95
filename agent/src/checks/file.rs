//! `file`: a path exists on the host, below a mounted folder.

use std::{
    ffi::OsString,
    fs,
    io::ErrorKind,
    path::{Component, Path, PathBuf},
};

use super::{Host, Outcome};

const MAX_LINKS: usize = 40;

/// The names in `path`, last first.
fn steps(path: &Path) -> impl Iterator<Item = OsString> {
    let named = path.components().filter(|step| matches!(step, Component::Normal(_) | Component::ParentDir));
    named.rev().map(|step| step.as_os_str().into())
}

/// Links are followed by hand. The kernel would resolve them in the container's root, and wherever they lead.
pub fn check(host: &Host, path: &str) -> Outcome {
    let outside = || Outcome::unknown("NotMounted", format!("{path} is not below a host folder that the chart mounts"));
    let inside = |at: &Path| host.folders.iter().any(|folder| at.starts_with(folder));
    let on_the_way = |at: &Path| host.folders.iter().any(|folder| folder.starts_with(at));
    let (mut at, mut ahead, mut links) = (PathBuf::from("/"), steps(Path::new(path)).collect::<Vec<_>>(), 0);
    while let Some(step) = ahead.pop() {
        if step == ".." {
            at.pop();
            continue;
        }
        at.push(step);
        if !inside(&at) && !on_the_way(&at) {
            return outside();
        }
        let mounted = host.root.join(at.strip_prefix("/").unwrap_or(&at));
        match fs::read_link(mounted) {
            Ok(_) if links == MAX_LINKS => return Outcome::failed("NotFound", format!("{path} is a loop of links")),
            Ok(target) => {
                links += 1;
                at = if target.is_absolute() { "/".into() } else { at.parent().unwrap_or(&at).into() };
                ahead.extend(steps(&target));
            }
            // It exists, and is no link.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return if at.parent().is_some_and(inside) {
                    Outcome::failed("NotFound", format!("{path} does not exist"))
                } else {
                    outside()
                };
            }
            Err(error) => return Outcome::unknown("Unreadable", format!("cannot look at {path}: {error}")),
        }
    }
    if inside(&at) { Outcome::passed(format!("{path} exists")) } else { outside() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_resolve_as_on_the_host_and_never_leave_the_mounted_folders() {
        let (host, folder) = Host::with(&[("data/sub/file", ""), ("secret", ""), ("database", "")]);
        let links = [
            ("absolute", "/data/sub/file"),
            ("relative", "sub/../sub"),
            ("up", "../secret"),
            ("out", "/secret"),
            ("loop", "loop"),
            ("dangling", "x"),
        ];
        for (name, target) in links {
            std::os::unix::fs::symlink(target, folder.path().join("data").join(name)).unwrap();
        }
        let table = [
            ("CheckPassed", &["/data", "/data/sub/file", "/data/absolute", "/data/relative/file"][..]),
            ("NotFound", &["/data/none", "/data/sub/file/x", "/data/loop", "/data/dangling"]),
            (
                "NotMounted",
                &[
                    "/",
                    "/secret",
                    "/none",
                    "/database",
                    "/data/../secret",
                    "/data/up",
                    "/data/out",
                    "/data/../../../etc",
                ],
            ),
        ];
        for (reason, paths) in table {
            paths.iter().for_each(|path| assert_eq!(check(&host, path).reason, reason, "{path}"));
        }
        assert_eq!(check(&Host::with(&[]).0, "/data/file").reason, "NotMounted");
    }
}
