//! Checks that read the host's files. Any such read can block, on a dead mount for ever.

use std::{fmt::Display, path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{Checker, Context, Outcome};

pub struct Host {
    pub proc_root: PathBuf,
    /// Where the host's `/` is mounted.
    pub root: PathBuf,
    /// The host folders that are mounted below `root`.
    pub folders: Vec<PathBuf>,
}

pub fn no_procfs(file: &str, error: impl Display) -> Outcome {
    Outcome::unknown(
        "ProcfsUnreadable",
        format!("cannot read {file} in the host's procfs, which the chart mounts only on request: {error}"),
    )
}

pub fn on_host(context: &Context, check: impl Fn(&Host) -> Outcome + Send + Sync + 'static) -> Box<dyn Checker> {
    let host = context.host.clone();
    Box::new(OnHost { check: Arc::new(move || check(&host)), running: None })
}

struct OnHost {
    check: Arc<dyn Fn() -> Outcome + Send + Sync>,
    /// A run that timed out must end before the next begins, so a hung read costs one thread and not one per period.
    running: Option<JoinHandle<Outcome>>,
}

impl Checker for OnHost {
    fn check(&mut self) -> BoxFuture<'_, Option<Outcome>> {
        Box::pin(async {
            if let Some(late) = &mut self.running {
                // Its answer came too late to count.
                drop(late.await);
            }
            let check = self.check.clone();
            let outcome = self.running.insert(spawn_blocking(move || check())).await;
            self.running = None;
            Some(outcome.unwrap_or_else(|error| Outcome::unknown("CheckFailed", error.to_string())))
        })
    }
}

#[cfg(test)]
impl Host {
    /// A host whose procfs and root are one temporary folder with these files, and whose `/data` is mounted.
    pub fn with(files: &[(&str, &str)]) -> (Self, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        for (path, content) in files.iter().map(|(path, content)| (folder.path().join(path), content)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        (Self { proc_root: folder.path().into(), root: folder.path().into(), folders: vec!["/data".into()] }, folder)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_answer_of_a_run_that_timed_out_is_not_the_next_ones() {
        let (answer, answers) = mpsc::channel();
        let answers = Mutex::new(answers);
        let mut checker = OnHost { check: Arc::new(move || answers.lock().unwrap().recv().unwrap()), running: None };
        assert_eq!(checker.check().now_or_never(), None);
        answer.send(Outcome::passed("late")).unwrap();
        answer.send(Outcome::failed("No", "in time")).unwrap();
        assert_eq!(checker.check().await.unwrap().message, "in time");
    }
}
