//! Checks that must not say more, or less, than they know.

use readiness_common::client::paths::{NODES, PROBES};
use readiness_tests::{pki::openssl, *};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::probes::finds;

/// Makes the head of a response from a request. If it makes one from `None`, the server does not wait for a request.
type Answer = fn(Option<&str>) -> Option<String>;

async fn server(ip: &str, answer: Answer) -> std::io::Result<u16> {
    let listener = TcpListener::bind((ip, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (mut buffer, early) = ([0; 2048], answer(None));
            if let Some(head) = &early {
                drop(stream.write_all(format!("{head}\r\n\r\n").as_bytes()).await);
            }
            let length = stream.read(&mut buffer).await.unwrap_or(0);
            if let Some(head) = answer(Some(&String::from_utf8_lossy(&buffer[..length]))).filter(|_| early.is_none()) {
                drop(stream.write_all(format!("{head}\r\n\r\n").as_bytes()).await);
            }
        }
    });
    Ok(port)
}

#[tokio::test]
async fn http_passes_the_servers_that_kubelet_passes() {
    let cluster = Cluster::start().await;
    let agent = cluster.join("n", "").await;
    let answers: [(&str, Answer); 4] = [
        ("accept", |request| Some(format!("HTTP/1.1 {} X", if request?.contains("accept: */*") { 200 } else { 406 }))),
        ("headers", |request| {
            request.map(|_| format!("HTTP/1.1 200 OK{}", format!("\r\nx-pad: {}", "x".repeat(200)).repeat(300)))
        }),
        ("sloppy", |request| request.map(|_| "HTTP/1.0 200\r\nx-a : b\r\nx-folded: c\r\n d".into())),
        ("eager", |_| Some("HTTP/1.1 200 OK".into())),
    ];
    for (name, answer) in answers {
        let port = server("127.0.0.1", answer).await.unwrap();
        cluster
            .create(PROBES, &probe(name, json!({"http": {"port": port}, "timeout": "30s", "successThreshold": 3})))
            .await;
    }
    for (name, _) in answers {
        finds(&cluster, name, "True", "CheckPassed").await;
    }
    assert!(!agent.log().contains(" False: "), "{}", agent.log());

    let keys = [
        ("ec -pkeyopt ec_paramgen_curve:P-521", "tls1_3"),
        ("ed25519", "tls1_2"),
        ("rsa:1024", "tls1_2"),
        ("rsa:1024", "tls1_3"),
    ];
    for (number, (key, version)) in keys.into_iter().enumerate() {
        let (name, port) = (format!("tls-{number}"), free_port());
        openssl(
            cluster.folder(),
            &format!("req -new -newkey {key} -nodes -subj /CN=x -keyout {name}.key -out {name}.csr"),
        );
        openssl(cluster.folder(), &format!("x509 -req -in {name}.csr -signkey {name}.key -out {name}.crt"));
        let arguments = format!(
            "s_server -www -{version} -cipher ALL:@SECLEVEL=0 -accept 127.0.0.1:{port} -cert {name}.crt -key {name}.key"
        );
        let mut command = Process::command("openssl", &arguments.split(' ').collect::<Vec<_>>());
        command.current_dir(cluster.folder());
        let _server = Process::start(command, cluster.folder().join("openssl.log")).unwrap();
        cluster
            .create(PROBES, &probe(&name, json!({"http": {"port": port, "scheme": "HTTPS"}, "timeout": "30s"})))
            .await;
        finds(&cluster, &name, "True", "CheckPassed").await;
    }
}

#[tokio::test]
async fn a_check_of_the_node_ip_tries_each_of_its_addresses() {
    let cluster = Cluster::start().await;
    let _agent = cluster.join("n", "").await;
    let healthy = |request: Option<&str>| request.map(|_| "HTTP/1.1 200 OK".to_owned());
    let (ip, port) = match server("::1", healthy).await {
        Ok(port) => ("::1", port),
        Err(error) => {
            eprintln!("SKIPPED: the second address being IPv6 ({error})");
            ("127.0.0.2", server("127.0.0.2", healthy).await.unwrap())
        }
    };
    let addresses = ["127.0.0.1", ip].map(|address| json!({"type": "InternalIP", "address": address}));
    let path = readiness_common::client::paths::status_of(NODES, "n");
    let patch = json!({"status": {"addresses": addresses}});
    cluster.client.patch::<serde_json::Value>(&path, readiness_common::client::Patch::Merge, &patch).await.unwrap();
    cluster.create(PROBES, &probe("p", json!({"http": {"port": port, "address": "NodeIP"}}))).await;
    finds(&cluster, "p", "True", "CheckPassed").await;
}

#[tokio::test]
async fn a_selector_waits_for_each_daemon_set_that_has_a_pod_here() {
    let cluster = Cluster::start().await;
    let _agent = cluster.join("n", "").await;
    for (pod, owner, ready) in [("a-old", "a", "True"), ("a-surge", "a", "False"), ("b-1", "b", "False")] {
        cluster.add_daemon_pod(pod, owner, "n").await;
        cluster.set_pod(pod, ready).await;
    }
    let check = json!({"daemonSet": {"namespace": "default", "selector": {"matchLabels": {"app": "cni"}}}});
    cluster.create(PROBES, &probe("p", check)).await;
    assert!(text(&finds(&cluster, "p", "False", "PodNotReady").await["message"]).contains("default/b"));
    cluster.set_pod("b-1", "True").await;
    finds(&cluster, "p", "True", "CheckPassed").await;
}

#[tokio::test]
async fn a_probe_with_a_field_that_the_agent_does_not_know_is_not_run() {
    let cluster = Cluster::start().await;
    let agent = cluster.join("n", "").await;
    let check = json!({"resource": {"name": "cpu", "newer": "x"}});
    cluster.create_with_new_field(PROBES, "/properties/resource", &probe("new", check)).await;
    cluster.create(PROBES, &probe("edited", json!({"resource": {"name": "cpu"}}))).await;
    finds(&cluster, "edited", "True", "CheckPassed").await;
    cluster.patch(PROBES, "edited", json!({"spec": {"resource": {"min": 99, "newer": "x"}}})).await;
    agent.says("/", "too old for spec.resource.newer, so it does not run probe 'edited'").await;
    cluster.create(PROBES, &probe("later", json!({"resource": {"name": "cpu"}}))).await;
    finds(&cluster, "later", "True", "CheckPassed").await;
    let node = cluster.node("n").await;
    assert!(condition_of(&node, "example.com/new").is_null());
    assert_eq!(condition_of(&node, "example.com/edited")["status"], "True", "an upgrade takes no node out of service");
}
