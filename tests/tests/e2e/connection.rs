//! The plugin connects wherever kubectl does. Each case runs both, with the same files, flags and environment.

use std::{fs, io, os::unix::fs::PermissionsExt};

use base64::prelude::*;
use readiness_common::daemon::Shared;
use readiness_tests::{
    pki::openssl,
    proxy::{Fault, Proxy},
    *,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

struct Case<'a> {
    cluster: &'a Cluster,
    /// Written as `config` in the cluster's folder.
    config: Value,
    flags: Vec<String>,
    environment: Vec<(&'static str, String)>,
}

impl<'a> Case<'a> {
    /// With `server` merged into a working cluster entry, and `user` as the user's.
    fn new(cluster: &'a Cluster, server: Value, user: Value) -> Self {
        let mut entry =
            json!({"server": format!("https://127.0.0.1:{}", cluster.port), "certificate-authority": "tls.crt"});
        merge(&mut entry, &server);
        let config = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": entry}],
            "users": [{"name": "u", "user": user}],
        });
        let environment = vec![("KUBECONFIG", cluster.folder().join("config").display().to_string())];
        Self { cluster, config, flags: Vec::new(), environment }
    }

    fn with_token(cluster: &'a Cluster, server: Value) -> Self {
        Self::new(cluster, server, json!({"token": cluster.token("other")}))
    }

    fn flags(mut self, line: &str) -> Self {
        self.flags.extend(line.split(' ').map(String::from));
        self
    }

    fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    async fn run(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> (Option<i32>, String) {
        fs::write(self.cluster.folder().join("config"), self.config.to_string()).unwrap();
        let mut command = tokio::process::Command::from(Process::command(program, arguments));
        command.env_remove("NO_PROXY").env_remove("no_proxy").env("KUBECACHEDIR", self.cluster.folder().join("cache"));
        let output = command.args(&self.flags).envs(self.environment.clone()).output().await.unwrap();
        (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }

    async fn kubectl(&self) -> (Option<i32>, String) {
        self.run("kubectl", &["get", "--raw=/api/v1/nodes/n"]).await
    }

    async fn works(&self) {
        for (code, printed) in [self.kubectl().await, self.run(binary("kubectl-readiness"), &["why", "n"]).await] {
            assert_eq!(code, Some(0), "{printed}\n{} {:?} {:?}", self.config, self.flags, self.environment);
        }
    }

    async fn fails(&self, phrases: &[&str]) {
        let (code, printed) = self.run(binary("kubectl-readiness"), &["why", "n"]).await;
        assert!(code == Some(2) && phrases.iter().all(|words| printed.contains(words)), "{printed}");
        assert!(!printed.contains(&self.cluster.token("")), "{printed}");
    }
}

/// Reads the opening of a SOCKS 5 or an HTTP tunnel, and answers it. Returns it as text.
async fn open_tunnel(stream: &mut TcpStream) -> io::Result<String> {
    async fn counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; stream.read_u8().await?.into()];
        stream.read_exact(&mut bytes).await.map(|_| bytes)
    }
    let mut heard = vec![stream.read_u8().await?];
    if heard != [5] {
        while !heard.ends_with(b"\r\n\r\n") {
            heard.push(stream.read_u8().await?);
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return Ok(String::from_utf8_lossy(&heard).into());
    }
    let has_password = counted(stream).await?.contains(&2);
    stream.write_all(&[5, if has_password { 2 } else { 0 }]).await?;
    if has_password {
        stream.read_u8().await?;
        heard = [counted(stream).await?, counted(stream).await?].join(&b':');
        stream.write_all(&[1, 0]).await?;
    }
    assert_eq!(stream.read_u32().await?, 0x0501_0003, "a connection to a name, which the proxy resolves");
    heard.extend(counted(stream).await?);
    stream.read_u16().await?;
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(String::from_utf8_lossy(&heard).into())
}

/// A proxy that leads to `port` on loopback whatever it is asked for. It returns its own port, and what it was asked.
async fn tunnel(port: u16) -> (u16, Shared<Vec<String>>) {
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Shared::<Vec<String>>::default());
    let result = (listener.local_addr().unwrap().port(), asked.clone());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let asked = asked.clone();
            tokio::spawn(async move {
                let opening = open_tunnel(&mut stream).await?;
                asked.lock().push(opening);
                tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
            });
        }
    });
    result
}

async fn with_node(options: Options) -> Cluster {
    let cluster = Cluster::with(options).await.unwrap();
    cluster.add_node("n", "True").await;
    cluster
}

#[tokio::test]
async fn proxies_apply_as_they_do_for_kubectl() {
    let cluster = with_node(Options::default()).await;
    let ((port, asked), closed) = (tunnel(cluster.port).await, format!("http://127.0.0.1:{}", free_port()));
    let direct = || Case::with_token(&cluster, json!({})).env("HTTPS_PROXY", &closed);
    direct().env("NO_PROXY", "127.0.0.1").works().await;
    direct().works().await;

    // Only the proxy knows the way to this name.
    let far = |proxy: Option<String>| {
        Case::with_token(
            &cluster,
            json!({"server": "https://far.invalid", "tls-server-name": "localhost", "proxy-url": proxy}),
        )
    };
    let table = [
        (far(Some(format!("socks5://127.0.0.1:{port}"))).env("NO_PROXY", "*"), "far.invalid".to_owned()),
        (far(Some(format!("socks5://me:p%40ss@127.0.0.1:{port}"))), "me:p@ss".into()),
        (far(Some(format!("http://me:p%40ss@127.0.0.1:{port}"))), BASE64_STANDARD.encode("me:p@ss")),
        (far(None).env("https_proxy", format!("127.0.0.1:{port}")), "CONNECT far.invalid:443".into()),
        (far(None).env("HTTPS_PROXY", format!("socks5://127.0.0.1:{port}")), "far.invalid".into()),
    ];
    for (case, words) in table {
        case.works().await;
        let asked = std::mem::take(&mut *asked.lock());
        assert!(asked.len() >= 2 && asked.iter().all(|opening| opening.contains(&words)), "{asked:?}");
    }
    far(Some(closed.clone())).fails(&["proxy 127.0.0.1", "refused"]).await;
    far(Some("ftp://127.0.0.1".into())).fails(&["http, https or socks5"]).await;
}

#[tokio::test]
async fn kubeconfigs_and_flags_mean_what_they_do_for_kubectl() {
    let cluster = with_node(Options::default()).await;
    let (folder, token, server) =
        (cluster.folder(), cluster.token("other"), format!("https://127.0.0.1:{}", cluster.port));
    let mut wrapped = BASE64_STANDARD.encode(format!("not PEM\n{}", cluster.identity.certificate));
    wrapped.insert_str(64, "\r\n");
    fs::write(folder.join("token"), format!("{token}\n")).unwrap();
    fs::write(folder.join("blank"), "current-context: \"\"\nclusters: null\nkind: Config\nkind: Config\n").unwrap();
    let list = ["missing", "blank", "config"].map(|name| folder.join(name).display().to_string()).join(":");
    let plain = || Case::with_token(&cluster, json!({}));
    let restricted = || Case::new(&cluster, json!({}), json!({"token": cluster.token("restricted")}));
    let working = [
        plain().env("KUBECONFIG", list),
        Case::with_token(
            &cluster,
            json!({"certificate-authority": "", "certificate-authority-data": wrapped, "proxy-url": "", "tls-server-name": ""}),
        ),
        Case::with_token(&cluster, json!({"certificate-authority": null, "insecure-skip-tls-verify": true})),
        Case::with_token(&cluster, json!({"certificate-authority": null}))
            .env("SSL_CERT_FILE", folder.join("tls.crt").display().to_string()),
        Case::new(
            &cluster,
            json!({}),
            json!({"token": "outdated", "tokenFile": "token", "client-key-data": "", "as": ""}),
        ),
        Case::with_token(&cluster, json!({"server": "https://127.0.0.1:1", "tls-server-name": "other"}))
            .flags(&format!("--server {server}/")),
        restricted().flags(&format!("--token {token} --request-timeout 90")),
        plain().flags("--as someone --as-group nobody --as-group trusted --request-timeout 0"),
        Case::new(
            &cluster,
            json!({}),
            json!({"token": token, "as": "a", "as-uid": "1", "as-groups": ["trusted"], "as-user-extra": {"example.com/k": ["v"]}}),
        ),
    ];
    for case in working {
        case.works().await;
    }
    plain().flags("--as someone").fails(&["User \"someone\" cannot"]).await;
    plain().flags("--as-group trusted").fails(&["add --as"]).await;
    plain().flags("--context other").fails(&["no context \"other\""]).await;
    plain().flags("--server https://[").fails(&["is not a URL"]).await;
    plain().env("KUBECONFIG", folder.join("missing").display().to_string()).fails(&["missing does not exist"]).await;
    Case::new(&cluster, json!({}), json!({"as-groups": token})).fails(&["users[0].user.as-groups"]).await;

    let proxy = Proxy::start(&cluster, "other").await;
    let address: Value = serde_json::from_slice(&fs::read(&proxy.kubeconfig).unwrap()).unwrap();
    let address = text(&address["clusters"][0]["cluster"]["server"]).trim_start_matches("http://");
    let bare =
        || plain().env("KUBECONFIG", folder.join("missing").display().to_string()).flags(&format!("-s {address}"));
    bare().works().await;
    proxy.script(|_, _| Fault::BlackHole);
    bare().flags("--request-timeout 300ms").fails(&["no answer within 300ms"]).await;
}

#[tokio::test]
async fn client_certificates_and_credential_plugins_work_or_name_their_key() {
    let keys = tempfile::tempdir().unwrap();
    let path = |name: &str| keys.path().join(name);
    // The server's certificate is its own CA, as `openssl req -x509` makes it.
    openssl(
        keys.path(),
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -addext subjectAltName=DNS:own.invalid -keyout ca.key -out ca.crt",
    );
    openssl(
        keys.path(),
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -subj /CN=odd -addext subjectAltName=DNS:odd.invalid -keyout odd.key -out odd.crt",
    );
    let sni = |name: &str| format!("--tls-sni-cert-key={0}.crt,{0}.key", path(name).display());
    let flags = format!("--client-ca-file={} {} {}", path("ca.crt").display(), sni("ca"), sni("odd"));
    let cluster = with_node(Options { flags: flags.leak(), ..Options::default() }).await;
    let trusting = |file: &str, name| {
        Case::with_token(&cluster, json!({"certificate-authority": path(file), "tls-server-name": name}))
    };
    trusting("ca.crt", "own.invalid").works().await;
    trusting("ca.crt", "localhost").fails(&["certificate"]).await;
    trusting("odd.crt", "odd.invalid").fails(&["the server's key is ECDSA P-521", "kubectl proxy"]).await;

    let kinds = [
        ("rsa", "rsa:2048", None),
        ("p384", "ec -pkeyopt ec_paramgen_curve:P-384", None),
        ("ed", "ed25519", None),
        ("p521", "ec -pkeyopt ec_paramgen_curve:P-521", Some("ECDSA P-521")),
        ("short", "rsa:1024", Some("RSA of 1024 bits")),
    ];
    for (name, key, unusable) in kinds {
        openssl(
            keys.path(),
            &format!("req -new -newkey {key} -nodes -subj /CN=me/O=trusted -keyout {name}.key -out {name}.csr"),
        );
        // With no extensions it is X.509 v1, until OpenSSL 3.2.
        openssl(
            keys.path(),
            &format!("x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out {name}.crt"),
        );
        let user =
            json!({"client-certificate": path(&format!("{name}.crt")), "client-key": path(&format!("{name}.key"))});
        let case = Case::new(&cluster, json!({}), user);
        let Some(words) = unusable else {
            case.works().await;
            continue;
        };
        assert_eq!(case.kubectl().await.0, Some(0));
        case.fails(&[words, "kubectl proxy"]).await;
        let port = free_port();
        let mut command = Process::command("kubectl", &["proxy", &format!("--port={port}")]);
        command.env("KUBECONFIG", cluster.folder().join("config"));
        let proxy = Process::start(command, path(&format!("{name}.log"))).unwrap();
        proxy.logs("Starting to serve").await;
        case.flags(&format!("--server=http://127.0.0.1:{port}")).works().await;
    }

    let script = cluster.folder().join("login");
    fs::write(&script, "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >>\"$0.runs\"\nprintf %s \"$ANSWER\"\nexit $1\n")
        .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let plugin = |command: &str, code: &str, status: Value| {
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
        let exec = json!({
            "apiVersion": version, "command": command, "args": [code], "env": [{"name": "ANSWER", "value": answer}],
            "interactiveMode": "IfAvailable", "provideClusterInfo": true, "installHint": "Ask your administrator",
        });
        Case::new(&cluster, json!({}), json!({"exec": exec}))
    };
    let pem = |name| fs::read_to_string(path(name)).unwrap();
    let token =
        json!({"token": cluster.token("other"), "clientCertificateData": "", "expirationTimestamp": ago(-3600)});
    plugin("./login", "0", token.clone()).works().await;
    let runs = fs::read_to_string(script.with_extension("runs")).unwrap();
    let [theirs, ours] = runs
        .lines()
        .filter(|line| !line.is_empty())
        .map(|run| serde_json::from_str(run).unwrap())
        .collect::<Vec<Value>>()
        .try_into()
        .unwrap();
    assert!(contains(
        &ours,
        &json!({"spec": {"interactive": false, "cluster": {"server": theirs["spec"]["cluster"]["server"]}}})
    ));
    plugin("./login", "0", json!({"clientCertificateData": pem("rsa.crt"), "clientKeyData": pem("rsa.key")}))
        .works()
        .await;
    plugin("./login", "0", json!({"token": cluster.token("other"), "expirationTimestamp": ago(1)})).works().await;
    plugin("./login", "3", token.clone()).fails(&["credential plugin", "exit status: 3"]).await;
    plugin("no-such-plugin", "0", token).fails(&["not installed", "Ask your administrator"]).await;
}
