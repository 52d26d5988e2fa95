//! Credential plugins, such as those of the cloud providers.

use std::{
    io::{ErrorKind, IsTerminal},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::*;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::{
    credentials::Identity,
    kubeconfig::{Cluster, without_blanks},
    tls,
};
use crate::yaml;

/// Time enough for a login in a browser.
const PATIENCE: Duration = Duration::from_secs(600);
const OUTPUT_LIMIT: u64 = 1 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub command: PathBuf,
    args: Vec<String>,
    env: Vec<Variable>,
    api_version: String,
    install_hint: String,
    interactive_mode: String,
    provide_cluster_info: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Exec {
    /// What the plugin is told of the cluster, which is null unless it asks.
    pub fn about(&self, cluster: &Cluster) -> anyhow::Result<Value> {
        if !self.provide_cluster_info {
            return Ok(Value::Null);
        }
        let config = cluster.extensions.iter().find(|each| each["name"] == "client.authentication.k8s.io/exec");
        Ok(json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": cluster.authority()?.map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": cluster.proxy_url,
            "config": config.map(|each| &each["extension"]),
        }))
    }

    pub async fn run(&self, cluster: &Value) -> anyhow::Result<Identity> {
        let output = timeout(PATIENCE, self.output(cluster)).await.unwrap_or(Err(anyhow!("it took over 10 minutes")));
        output
            .and_then(|output| identity(&output))
            .with_context(|| format!("credential plugin {}", self.command.display()))
    }

    async fn output(&self, cluster: &Value) -> anyhow::Result<Vec<u8>> {
        let interactive = self.interactive_mode != "Never" && std::io::stdin().is_terminal();
        ensure!(interactive || self.interactive_mode != "Always", "it needs a terminal");
        let spec = json!({"interactive": interactive, "cluster": cluster});
        let info = without_blanks(json!({"kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec}));
        let mut child = Command::new(&self.command)
            .args(&self.args)
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => anyhow!("it is not installed. {}", self.install_hint),
                _ => error.into(),
            })?;
        let mut output = Vec::new();
        child.stdout.take().context("it has no output")?.take(OUTPUT_LIMIT).read_to_end(&mut output).await?;
        let status = child.wait().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(output)
    }
}

/// The output is secret, so no error quotes it.
fn identity(output: &[u8]) -> anyhow::Result<Identity> {
    let document =
        yaml::documents(&yaml::decode(output), yaml::RepeatedKeys::LastWins).ok().and_then(|mut all| all.pop());
    let status = document.and_then(|document| Status::deserialize(&without_blanks(document)["status"]).ok());
    let status = status.context("it printed no ExecCredential")?;
    let pair = status.client_certificate_data.zip(status.client_key_data);
    let certificate = pair.map(|(chain, key)| tls::client_certificate(chain.as_bytes(), key.as_bytes())).transpose()?;
    ensure!(status.token.is_some() || certificate.is_some(), "it gave neither a token nor a certificate with its key");
    Ok(Identity { token: status.token, certificate, expires: status.expiration_timestamp })
}
