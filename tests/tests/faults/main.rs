//! Seeded runs against a real API server, through a proxy for each process that spoils its traffic.
//!
//! `FAULT_SEEDS=1-100` picks the seeds, and `FAULT_CLUSTERS` how many run at once. A seed fixes the choices, not the timing.

mod churn;
mod judge;

use std::{cell::RefCell, time::Duration};

use fastrand::Rng;
use readiness_common::{
    api::LEASE,
    client::{
        Client, Patch,
        paths::{self, NODES, PROBES, RULES},
    },
};
use readiness_tests::{
    proxy::{Fault, Proxy},
    *,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::churn::{Churn, NAMES, PROBED};

const STEPS: usize = 200;
/// A retry after an outage, the wait that follows one, and as much again for a busy machine.
const CONVERGENCE: Duration = Duration::from_secs(120);

/// A cluster that runs one seed after another.
struct Rig {
    cluster: Cluster,
    /// A client of a second API server, which is never restarted: its watches miss nothing.
    spared: Client,
}

fn spoil(mut random: Rng, conditional: bool) -> impl FnMut(&str, &str) -> Fault + Send {
    move |method, path| match random.u8(..100) {
        _ if !conditional && method == "PATCH" && path.starts_with(NODES) => Fault::Unconditional,
        0..3 => Fault::Drop,
        3..6 => Fault::DropAnswer,
        6..7 => Fault::BlackHole,
        7..15 => Fault::Answer([409, 410, 429, 500][random.usize(..4)]),
        15..40 => Fault::Delay(Duration::from_millis(random.u64(10..700))),
        _ => Fault::None,
    }
}

impl Rig {
    async fn start() -> Self {
        let mut cluster = Cluster::with(Options { audit: false, ..Options::default() }).await.unwrap();
        let port = cluster.add_apiserver().await;
        let spared = Client::new(cluster.config("admin", port).await, "test").unwrap();
        eventually("the CRD", async || spared.list_metadata(RULES).await).await;
        Self { cluster, spared }
    }

    async fn reset(&mut self) {
        self.cluster.serving().await.unwrap();
        for rule in self.spared.list_metadata(RULES).await.unwrap() {
            drop(
                self.spared
                    .patch::<Value>(
                        &paths::named(RULES, &rule.name),
                        Patch::Merge,
                        &json!({"metadata": {"finalizers": null}}),
                    )
                    .await,
            );
        }
        for path in [RULES, PROBES, NODES, &paths::named(&paths::within(paths::LEASES, "default"), LEASE)] {
            self.spared.delete(path).await.unwrap();
        }
    }

    /// With `conditional` off, the proxies take the resourceVersion out of each patch of a Node.
    async fn run(&mut self, seed: u64, conditional: bool) -> Result<String, String> {
        self.reset().await;
        let (mut random, client) = (Rng::with_seed(seed), self.spared.clone());
        let (nodes, rules) = (History::of_nodes(&client).await, History::of(&client, RULES).await);
        let mut churn = Churn::start(&client, random.fork()).await;
        let backstop = ["--backstop-after=0s", "--backstop-after=1s", "--backstop-after=never"][random.usize(..3)];
        let mut processes = Vec::new();
        for name in NAMES.map(Some).into_iter().chain([None, None]) {
            let proxy = Proxy::start(&self.cluster, if name.is_some() { "agent" } else { "coordinator" }).await;
            let daemon = match name {
                Some(name) => {
                    let host_root = format!("--host-root={}", churn.host_root(name).display());
                    self.cluster.daemon("readiness-agent", &proxy.kubeconfig, &["--node-name", name, &host_root])
                }
                None => self.cluster.daemon("readiness-coordinator", &proxy.kubeconfig, &[backstop]),
            };
            processes.push((daemon.ready().await, proxy));
        }

        processes.iter().for_each(|(_, proxy)| proxy.script(spoil(random.fork(), conditional)));
        let restart_at = random.usize(..STEPS * 2);
        for step in 0..STEPS {
            churn.step().await;
            let (daemon, proxy) = &mut processes[random.usize(..NAMES.len() + 2)];
            match random.u8(..100) {
                _ if step == restart_at => self.cluster.apiserver.restart(),
                0..4 => daemon.restart(),
                4..6 => daemon.pause(),
                6..10 => proxy.stall(["/nodes", "nodereadinessrules"][random.usize(..2)]),
                10..13 => proxy.cut(),
                13..60 => {
                    daemon.resume();
                    proxy.heal();
                    proxy.script(spoil(random.fork(), conditional));
                }
                _ => {}
            }
            sleep(Duration::from_millis(random.u64(..120))).await;
        }
        for (daemon, proxy) in &mut processes {
            daemon.resume();
            proxy.heal();
        }
        self.cluster.serving().await.unwrap();

        let calm = Instant::now();
        let settled = if conditional { settle(&client, &mut churn, &nodes, &rules).await } else { Ok(calm) };
        let judged = judge::history(&nodes.all().await, &rules.seen(), &churn.written);
        let died = processes
            .iter_mut()
            .find_map(|(daemon, _)| daemon.ended().map(|status| format!("a process ended with {status}")));
        let verdict = died
            .map_or(judged, Err)
            .and_then(|writes| Ok(format!("{writes} writes judged; converged in {:.0?}", settled? - calm)));
        verdict
            .map_err(|why| processes.iter().fold(why, |all, (daemon, _)| format!("{all}\n---\n{}", daemon.log_tail())))
    }
}

/// Waits for a converged state that then sees no write while the Lease is renewed twice. Returns when it began.
async fn settle(client: &Client, churn: &mut Churn, nodes: &History, rules: &History) -> Result<Instant, String> {
    let lease = paths::named(&paths::within(paths::LEASES, "default"), LEASE);
    let renewed =
        async || client.get::<Value>(&lease).await.map(|lease| lease["spec"]["renewTime"].clone()).unwrap_or_default();
    let writes = || nodes.seen().len() + rules.seen().len();
    eventually_within(CONVERGENCE, async || {
        let (since, before) = (Instant::now(), writes());
        let latest: Vec<Value> = client.list(NODES).await.unwrap();
        for node in &latest {
            if judge::awaits_a_heartbeat(node) {
                churn.beat(node).await;
            }
            if (condition_of(node, PROBED)["status"] == "True") != churn.works(text(&node["metadata"]["name"])) {
                return Err(format!("a probe's condition is wrong on {node}"));
            }
        }
        judge::converged(&latest, &client.list(RULES).await.unwrap())?;
        for _ in 0..2 {
            let last = renewed().await;
            eventually_within(CONVERGENCE, async || {
                (renewed().await != last).then_some(()).ok_or("no coordinator leads")
            })
            .await?;
        }
        (writes() == before).then_some(since).ok_or("writes have not ceased".into())
    })
    .await
}

#[tokio::test]
async fn the_history_is_right_under_faults_and_converges_after_them() {
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.into());
    let range = setting("FAULT_SEEDS", "1-4");
    let (first, last) = range.split_once('-').unwrap_or((&range, &range));
    let (seeds, failed) =
        (RefCell::new(first.parse::<u64>().unwrap()..=last.parse().unwrap()), RefCell::new(Vec::new()));
    let next = || seeds.borrow_mut().next();
    let workers = (0..setting("FAULT_CLUSTERS", "2").parse().unwrap()).map(async |_: usize| {
        let mut rig = Rig::start().await;
        while let Some(seed) = next() {
            let verdict = rig.run(seed, true).await;
            println!("seed {seed}: {}", verdict.as_ref().map_or_else(|why| format!("FAILED: {why}"), String::clone));
            failed.borrow_mut().extend(verdict.is_err().then_some(seed));
        }
    });
    futures::future::join_all(workers).await;
    assert_eq!(*failed.borrow(), [0; 0], "these seeds failed");
}

#[tokio::test]
async fn the_checks_catch_a_patch_with_no_precondition() {
    let mut rig = Rig::start().await;
    for seed in 1..=10 {
        if let Err(why) = rig.run(seed, false).await {
            return assert!(
                ["a foreign taint", "a failing node", "a completed node", "the cap"]
                    .iter()
                    .any(|start| why.starts_with(start)),
                "{why}"
            );
        }
    }
    panic!("ten seeds passed without the precondition");
}
