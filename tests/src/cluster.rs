//! etcd and kube-apiserver, in a temporary folder.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::anyhow;
use readiness_common::client::{Client, Error, paths};
use serde_json::{Value, json};

use crate::{Process, audit, eventually, eventually_within, free_port, pki::Identity, repository};

/// Each has a token. All but `restricted` may do anything; only `admin` is exempt from priority and fairness.
const USERS: [(&str, &str, &str); 6] = [
    ("admin", "admin", "system:masters"),
    ("agent", "system:serviceaccount:default:node-readiness-agent", "trusted"),
    ("coordinator", "coordinator", "trusted"),
    ("rival", "rival", "trusted"),
    ("other", "other", "trusted"),
    ("restricted", "restricted", "nobody"),
];

#[derive(Clone, Copy)]
pub struct Options {
    pub crds: bool,
    pub audit: bool,
    /// etcd reports progress every 5 s, as kubeadm has it, so that quiet watches get bookmarks. Its default is 10 minutes.
    pub frequent_progress: bool,
    /// Further flags for the API server.
    pub flags: &'static str,
}

impl Default for Options {
    fn default() -> Self {
        Self { crds: true, audit: true, frequent_progress: true, flags: "" }
    }
}

pub struct Cluster {
    pub client: Client,
    pub apiserver: Process,
    /// Further API servers on the same etcd, with their ports.
    pub more: Vec<(Process, u16)>,
    pub etcd: Process,
    pub etcd_port: u16,
    pub port: u16,
    pub identity: Identity,
    secret: String,
    folder: tempfile::TempDir,
}

fn start_apiserver(folder: &Path, etcd_port: u16, port: u16, options: Options) -> anyhow::Result<Process> {
    let flags = format!(
        "--etcd-servers=http://127.0.0.1:{etcd_port} --secure-port={port} --bind-address=127.0.0.1 \
         --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
         --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
         --service-account-issuer=https://localhost --service-account-key-file=tls.crt \
         --service-account-signing-key-file=tls.key --allow-privileged \
         --disable-admission-plugins=TaintNodesByCondition,ServiceAccount {} {}",
        if options.audit { audit::FLAGS } else { "" },
        options.flags
    );
    let mut command = Process::command("kube-apiserver", &flags.split_whitespace().collect::<Vec<_>>());
    command.current_dir(folder);
    Process::start(command, folder.join(format!("apiserver-{port}.log")))
}

fn kubeconfig(folder: &Path, server: &str, token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": folder.join("tls.crt")}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": "default"}}],
    })
}

async fn load(kubeconfig: Value) -> anyhow::Result<kube::Config> {
    let mut config =
        kube::Config::from_custom_kubeconfig(serde_json::from_value(kubeconfig)?, &Default::default()).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(config)
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(Options::default()).await.expect("a cluster")
    }

    pub async fn with(options: Options) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("node-readiness-").tempdir()?;
        let (path, identity) = (folder.path(), Identity::loopback());
        let secret: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        identity.write(path);
        let tokens = USERS.map(|(short, user, group)| format!("{short}-{secret},{user},{short},{group}\n"));
        fs::write(path.join("tokens.csv"), tokens.concat())?;
        fs::write(path.join("audit-policy.json"), audit::policy().to_string())?;

        let (etcd_port, peer, port) = (free_port(), free_port(), free_port());
        let progress = if options.frequent_progress { "--experimental-watch-progress-notify-interval=5s" } else { "" };
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 {progress} \
             --listen-client-urls=http://127.0.0.1:{etcd_port} --advertise-client-urls=http://127.0.0.1:{etcd_port} \
             --listen-peer-urls=http://127.0.0.1:{peer}"
        );
        let mut command = Process::command("etcd", &flags.split_whitespace().collect::<Vec<_>>());
        command.current_dir(path);
        let etcd = Process::start(command, path.join("etcd.log"))?;
        let apiserver = start_apiserver(path, etcd_port, port, options)?;
        let admin = load(kubeconfig(path, &format!("https://127.0.0.1:{port}"), &format!("admin-{secret}"))).await?;
        let mut cluster = Self {
            client: Client::new(admin, "test")?,
            apiserver,
            more: Vec::new(),
            etcd,
            etcd_port,
            port,
            identity,
            secret,
            folder,
        };
        cluster.serving().await?;

        let binding = json!({
            "metadata": {"name": "trusted"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "trusted"}],
        });
        cluster.client.create::<Value>("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
        if options.crds {
            cluster.install_crds().await;
        }
        Ok(cluster)
    }

    /// Waits until the API server is ready.
    pub async fn serving(&mut self) -> anyhow::Result<()> {
        ready(&self.client, &mut self.apiserver).await.map_err(|error| {
            anyhow!(
                "kube-apiserver did not start: {error}\n{}\netcd:\n{}",
                self.apiserver.log_tail(),
                self.etcd.log_tail()
            )
        })
    }

    /// Starts the API server again after it was killed, and waits for it.
    pub async fn revive(&mut self) {
        self.apiserver.restart();
        self.serving().await.expect("a restarted API server");
    }

    /// Copies one of etcd's folders over another, as a backup or a restore does, with the control plane stopped.
    pub async fn copy_store(&mut self, from: &str, to: &str) {
        self.apiserver.kill();
        self.etcd.terminate().await;
        let (from, to) = (self.folder().join(from), self.folder().join(to));
        if to.exists() {
            fs::remove_dir_all(&to).expect("room for the copy");
        }
        let copied = Process::command("cp", &[Path::new("-a"), &from, &to]).status().expect("cp");
        assert!(copied.success(), "cannot copy {}", from.display());
        self.etcd.restart();
        self.revive().await;
    }

    /// Starts another API server on the same etcd, and returns its port.
    pub async fn add_apiserver(&mut self) -> u16 {
        let port = free_port();
        let options = Options { audit: false, ..Options::default() };
        let mut process = start_apiserver(self.folder(), self.etcd_port, port, options).expect("a second API server");
        let client = Client::new(self.config("admin", port).await, "test").expect("a client");
        ready(&client, &mut process).await.expect("a second API server");
        self.more.push((process, port));
        port
    }

    pub fn scheduler(&self) -> anyhow::Result<Process> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig("admin").display());
        let command = Process::command("kube-scheduler", &[&kubeconfig, "--secure-port=0", "--leader-elect=false"]);
        Process::start(command, self.folder().join("scheduler.log"))
    }

    /// Installs the chart's CRDs, or puts them over those that are there.
    pub async fn install_crds(&self) {
        let crds = repository().join("charts/node-readiness/crds");
        self.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds.to_string_lossy()])
            .await
            .expect("the CRDs");
        for path in [paths::RULES, paths::PROBES, paths::EVALUATIONS] {
            eventually(path, async || self.client.list_metadata(path).await).await;
        }
    }

    /// What kubectl printed, as `Ok` if it succeeded.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = tokio::process::Command::from(Process::command("kubectl", arguments));
        command.env("KUBECONFIG", self.kubeconfig("admin")).env("KUBECACHEDIR", self.folder().join("cache"));
        let output = command
            .arg("--request-timeout=60s")
            .kill_on_drop(true)
            .output()
            .await
            .map_err(|error| format!("kubectl: {error}"))?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}-{}", self.secret)
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.kubeconfig_for(user, &format!("https://127.0.0.1:{}", self.port))
    }

    pub fn kubeconfig_for(&self, user: &str, server: &str) -> PathBuf {
        let path = self.folder().join(format!("{user}-{}.kubeconfig", server.rsplit(':').next().unwrap_or_default()));
        if !path.exists() {
            let config = kubeconfig(self.folder(), server, &self.token(user));
            fs::write(&path, config.to_string()).expect("a kubeconfig");
        }
        path
    }

    pub async fn config(&self, user: &str, port: u16) -> kube::Config {
        let config = kubeconfig(self.folder(), &format!("https://127.0.0.1:{port}"), &self.token(user));
        load(config).await.expect("a client configuration")
    }

    /// The metrics of all the API servers, one after the other.
    pub async fn apiserver_metrics(&self) -> anyhow::Result<String> {
        let mut all = String::new();
        for port in self.ports() {
            let client = kube::Client::try_from(self.config("admin", port).await)?;
            let answer = client.request_text(http::Request::get("/metrics").body(Vec::new())?);
            all += &tokio::time::timeout(Duration::from_secs(60), answer).await??;
        }
        Ok(all)
    }

    pub fn apiserver_cpu(&self) -> Duration {
        self.apiserver.cpu() + self.more.iter().map(|(process, _)| process.cpu()).sum::<Duration>()
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> {
        [self.port].into_iter().chain(self.more.iter().map(|(_, port)| *port))
    }
}

async fn ready(client: &Client, process: &mut Process) -> anyhow::Result<()> {
    let ended = eventually_within(Duration::from_secs(180), async || {
        if let Some(status) = process.ended() {
            return Ok(Some(status));
        }
        // The answer is `ok`, which is not JSON.
        match client.get::<Value>("/readyz").await {
            Ok(_) | Err(Error::Unreadable(_)) => client.get::<Value>("/api/v1/namespaces/default").await.map(|_| None),
            Err(error) => Err(error),
        }
    });
    ended.await?.map_or(Ok(()), |status| Err(anyhow!("{status}")))
}
