//! Probes: every kind of check, their conditions' life cycle, and deadlocks.

use std::fs;

use readiness_common::{
    client::paths::{self, NODES, PROBES, RULES},
    daemon::Shared,
};
use readiness_tests::{pki::Identity, *};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};

pub async fn daemon_set(cluster: &Cluster, name: &str, tolerations: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"tolerations": tolerations, "containers": [{"name": "c", "image": "c"}]}});
    let set = json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    cluster.create(&paths::within(paths::DAEMON_SETS, "default"), &set).await
}

/// A server whose answer depends on the path. It returns its port, and the requests that it gets.
async fn endpoint(tls: bool) -> (u16, Shared<Vec<String>>) {
    async fn answer(
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        requests: Shared<Vec<String>>,
    ) -> std::io::Result<()> {
        let mut buffer = [0; 2048];
        let length = stream.read(&mut buffer).await?;
        let request = String::from_utf8_lossy(&buffer[..length]).into_owned();
        requests.lock().push(request.clone());
        let path = request.split(' ').nth(1).unwrap_or_default();
        let head = match path {
            "/hang" => std::future::pending().await,
            "/redirect" => "302 Found\r\nlocation: /redirected",
            "/endless" => "503 No",
            _ => "200 OK",
        };
        stream.write_all(format!("HTTP/1.1 {head}\r\n\r\n\u{1b}[2Jrun {}\n", requests.lock().len()).as_bytes()).await?;
        if path == "/endless" {
            loop {
                stream.write_all(&[b'x'; 4096]).await?;
            }
        }
        stream.shutdown().await
    }
    let (listener, requests, acceptor) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Shared::default(), Identity::loopback().acceptor());
    let result = (listener.local_addr().unwrap().port(), requests.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (requests, acceptor) = (requests.clone(), acceptor.clone());
            tokio::spawn(async move {
                if tls {
                    answer(acceptor.accept(stream).await?, requests).await
                } else {
                    answer(stream, requests).await
                }
            });
        }
    });
    result
}

pub async fn finds(cluster: &Cluster, probe: &str, status: &str, reason: &str) -> Value {
    let (kind, expected) = (format!("example.com/{probe}"), json!({"status": status, "reason": reason}));
    let node = cluster
        .until(NODES, "n", &format!("{kind} {expected}"), |node| contains(condition_of(node, &kind), &expected))
        .await;
    condition_of(&node, &kind).clone()
}

#[tokio::test]
async fn network_checks_stay_on_the_node_and_a_bad_endpoint_delays_nothing() {
    let cluster = Cluster::start().await;
    let ((port, requests), (tls_port, _), (proxy_port, proxied)) =
        (endpoint(false).await, endpoint(true).await, endpoint(false).await);
    cluster.add_node("n", "False").await;
    let get = |path| json!({"http": {"port": port, "path": path}, "timeout": "30s"});
    let table = [
        ("ok", json!({"http": {"port": port, "headers": [{"name": "X-Token", "value": "t"}]}}), "True", "CheckPassed"),
        ("tls", json!({"http": {"port": tls_port, "scheme": "HTTPS"}}), "True", "CheckPassed"),
        ("redirect", get("/redirect"), "False", "UnexpectedStatus"),
        ("endless", get("/endless"), "False", "UnexpectedStatus"),
        ("slow", json!({"http": {"port": port, "path": "/hang"}}), "False", "Timeout"),
        ("open", json!({"tcp": {"port": port}}), "True", "CheckPassed"),
        ("closed", json!({"tcp": {"port": free_port()}}), "False", "ConnectionFailed"),
        ("node-ip", json!({"tcp": {"port": port, "address": "NodeIP"}}), "Unknown", "NoAddress"),
    ];
    cluster.create(PROBES, &probe("hung", json!({"http": {"port": port, "path": "/hang"}, "timeout": "1h"}))).await;
    for (name, check, ..) in &table {
        cluster.create(PROBES, &probe(name, check.clone())).await;
    }
    let mut command = Process::command(binary("readiness-agent"), &["--node-name=n", "--listen=127.0.0.1:0"]);
    command.env("KUBECONFIG", cluster.kubeconfig("agent")).env("HTTP_PROXY", format!("http://127.0.0.1:{proxy_port}"));
    let _agent = Process::start(command, cluster.folder().join("agent.log")).unwrap();
    for (name, _, status, reason) in table {
        let message = finds(&cluster, name, status, reason).await["message"].clone();
        assert!(text(&message).len() <= 256 && !text(&message).contains(char::is_control), "{message}");
    }
    cluster.add_rule("r", json!({})).await;
    cluster.held("n").await;
    cluster.report("n", json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]})).await;
    finds(&cluster, "node-ip", "True", "CheckPassed").await;

    // The failing answers say something new at each run, and still nothing more is written.
    let (writes, runs) = (cluster.writes_to("nodes/status"), requests.lock().len());
    eventually("more runs", async || (requests.lock().len() > runs + 20).then_some(()).ok_or(())).await;
    assert_eq!(cluster.writes_to("nodes/status"), writes);
    let seen = requests.lock().concat();
    assert!(seen.contains("x-token: t") && !seen.contains("/redirected") && proxied.lock().is_empty());
}

#[tokio::test]
async fn host_checks_read_the_given_roots_and_share_one_patch() {
    let cluster = Cluster::start().await;
    let root = cluster.folder().join("host");
    let files = [
        ("proc/1/mountinfo", "1 1 0:1 / /mnt/data rw - ext4 /dev/sda rw\n"),
        ("proc/7/comm", "falco\n"),
        ("proc/modules", "nf_nat 1 0 - Live 0x0\n"),
        ("proc/pressure/io", "some avg10=0.00 avg60=30.00 avg300=0.00 total=1\n"),
        ("etc/cni/conf", ""),
        ("etc/shadow", ""),
    ];
    for (path, content) in files.map(|(path, content)| (root.join(path), content)) {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }
    let table = [
        ("process", json!({"process": {"name": "falco"}}), "True", "CheckPassed"),
        ("module", json!({"kernelModule": {"name": "nf-nat"}}), "True", "CheckPassed"),
        ("mount", json!({"mount": {"path": "/mnt/data"}}), "True", "CheckPassed"),
        ("io", json!({"pressure": {"resource": "io", "max": 20}}), "False", "UnderPressure"),
        ("cpu", json!({"pressure": {"resource": "cpu", "max": 20}}), "Unknown", "ProcfsUnreadable"),
        ("file", json!({"file": {"path": "/etc/cni/conf"}}), "True", "CheckPassed"),
        ("outside", json!({"file": {"path": "/etc/shadow"}}), "Unknown", "NotMounted"),
    ];
    for (name, check, ..) in &table {
        cluster.create(PROBES, &probe(name, check.clone())).await;
    }
    cluster.add_node("n", "True").await;
    let flags = [format!("--proc-root={}", root.join("proc").display()), format!("--host-root={}", root.display())];
    let agent = cluster.start_agent("n", &[&flags[0], &flags[1], "--host-path=/etc/cni"]);
    for (name, _, status, reason) in table {
        finds(&cluster, name, status, reason).await;
    }
    assert_eq!(cluster.writes_to("nodes/status"), 1);
    let overdue = "2020-01-01T00:00:00Z";
    let aged = ["example.com/file", "example.com/io"].map(|kind| json!({"type": kind, "lastHeartbeatTime": overdue}));
    cluster.report("n", json!({"conditions": aged})).await;
    cluster.until(NODES, "n", "a heartbeat", |node| !node["status"].to_string().contains(overdue)).await;
    assert_eq!(cluster.writes_to("nodes/status"), 2);
    assert_eq!(condition_of(&cluster.set("n", "False").await, "example.com/file")["status"], "True");
    fs::remove_file(root.join("etc/cni/conf")).unwrap();
    finds(&cluster, "file", "False", "NotFound").await;
    assert_eq!(condition_of(&cluster.node("n").await, CONDITION)["status"], "False");
    agent.says("/", "/etc/cni/conf does not exist").await;
}

#[tokio::test]
async fn api_checks_follow_watches_that_are_open_only_while_needed() {
    let cluster = Cluster::start().await;
    let _agent = cluster.join("n", "").await;
    assert!(!cluster.calls().iter().any(|call| ["pods", "csinodes"].contains(&call.resource.as_str())));
    // With this period, only a watch can bring a result in time.
    let checks = [
        ("named", json!({"daemonSet": {"namespace": "default", "name": "cni"}, "period": "1h"})),
        ("selected", json!({"daemonSet": {"namespace": "default", "selector": {"matchLabels": {"app": "cni"}}}})),
        ("csi", json!({"csiDriver": {"name": "disk.example.com"}, "period": "1h"})),
        ("gpu", json!({"resource": {"name": "example.com/gpu", "min": 2}, "period": "1h"})),
    ];
    for (name, check) in checks {
        cluster.create(PROBES, &probe(name, check)).await;
        finds(&cluster, name, "False", if name.ends_with("ed") { "NoPod" } else { "NotFound" }).await;
    }
    let pods = cluster.add_daemon_pod("cni-1", "cni", "n").await;
    finds(&cluster, "named", "False", "PodNotReady").await;
    cluster.set_pod("cni-1", "True").await;
    cluster
        .create(
            paths::CSI_NODES,
            &json!({"metadata": {"name": "n"}, "spec": {"drivers": [{"name": "disk.example.com", "nodeID": "n"}]}}),
        )
        .await;
    cluster.report("n", json!({"allocatable": {"example.com/gpu": "1"}})).await;
    finds(&cluster, "gpu", "False", "TooLittle").await;
    cluster.report("n", json!({"allocatable": {"example.com/gpu": "2"}})).await;
    for name in ["named", "selected", "csi", "gpu"] {
        finds(&cluster, name, "True", "CheckPassed").await;
    }
    cluster.delete(&pods, "cni-1").await;
    finds(&cluster, "selected", "False", "PodTerminating").await;
    assert_eq!(
        condition_of(&cluster.node("n").await, "example.com/named")["status"],
        "True",
        "failing takes three periods"
    );

    let open_watches = async |resource: &str, expected: f64| {
        let labels = [format!("resource=\"{resource}\""), "verb=\"WATCH\"".into()];
        eventually(&format!("{expected} watches of {resource}"), async || {
            let metrics = cluster.apiserver_metrics().await.unwrap();
            // The API server's own watches are of the whole cluster.
            let ours = metrics.lines().filter(|line| labels.iter().all(|label| line.contains(label)));
            let ours: Vec<_> = ours.filter(|line| !line.contains("scope=\"cluster\"")).collect();
            let open = web::sample(&ours.join("\n"), "apiserver_longrunning_requests");
            if open == Some(expected) { Ok(()) } else { Err(open) }
        })
        .await;
    };
    open_watches("pods", 2.).await;
    open_watches("csinodes", 1.).await;
    cluster.delete(PROBES, "named").await;
    open_watches("pods", 1.).await;
    cluster.label("n", json!({"pool": "b"})).await;
    open_watches("pods", 0.).await;
    open_watches("csinodes", 0.).await;
}

#[tokio::test]
async fn a_check_that_is_forbidden_is_unknown() {
    let cluster = Cluster::start().await;
    cluster
        .kubectl(&[
            "create",
            "clusterrole",
            "no-pods",
            "--verb=get,list,watch,patch",
            "--resource=nodes,nodes/status,nodereadinessrules,nodereadinessprobes",
        ])
        .await
        .unwrap();
    cluster
        .kubectl(&["create", "clusterrolebinding", "no-pods", "--clusterrole=no-pods", "--user=restricted"])
        .await
        .unwrap();
    cluster.add_node("n", "").await;
    cluster.create(PROBES, &probe("p", json!({"daemonSet": {"namespace": "kube-system", "name": "cni"}}))).await;
    let _agent = cluster.daemon("readiness-agent", &cluster.kubeconfig("restricted"), &["--node-name=n"]);
    assert!(text(&finds(&cluster, "p", "Unknown", "Forbidden").await["message"]).contains("kube-system"));
}

#[tokio::test]
async fn a_condition_survives_a_restart_follows_a_reboot_and_goes_with_its_probe() {
    let cluster = Cluster::start().await;
    let (_coordinator, mut agent) = (cluster.coordinator(&[]).await, cluster.join("n", "").await);
    let publishing =
        |name, min| probe(name, json!({"conditionType": CONDITION, "resource": {"name": "cpu", "min": min}}));
    cluster.create(PROBES, &publishing("first", 1)).await;
    cluster.create(PROBES, &publishing("second", 99)).await;
    assert!(text(&cluster.reports(PROBES, "second", "Conflict", "True").await["message"]).contains("'first'"));
    cluster.until(PROBES, "first", "passing", |probe| probe["status"]["nodes"]["passing"] == 1).await;
    cluster.add_rule("r", json!({"rearmOnReboot": true})).await;
    cluster.until(NODES, "n", "a boot note", |node| marks(node, "boot-").len() == 1).await;

    let writes = cluster.writes_to("nodes/status");
    agent.restart();
    agent.says("/history", "Probe 'first' finds").await;
    let history = History::of_nodes(&cluster.client).await;
    assert_eq!(cluster.writes_to("nodes/status"), writes);
    cluster.report("n", json!({"nodeInfo": {"bootID": "boot-2"}})).await;
    cluster.event("n", "TaintRemoved", "the conditions pass").await;
    assert!(history.node("n").await.iter().all(|node| condition_of(node, CONDITION)["status"] == "True"));

    cluster.delete(PROBES, "first").await;
    assert_eq!(marks(&cluster.held("n").await, "probe-").len(), 1);
    cluster.reports(PROBES, "second", "Conflict", "False").await;
    agent.kill();
    cluster.delete(PROBES, "second").await;
    agent.restart();
    cluster
        .until(NODES, "n", "no condition", |node| {
            condition_of(node, CONDITION).is_null() && marks(node, "probe-").is_empty()
        })
        .await;
}

#[tokio::test]
async fn a_deadlock_names_the_daemon_set_and_clears_with_the_toleration() {
    let cluster = Cluster::start().await;
    let (_coordinator, _agent) = (cluster.coordinator(&[]).await, cluster.join("n", "").await);
    cluster
        .create(
            PROBES,
            &probe("p", json!({"conditionType": CONDITION, "daemonSet": {"namespace": "default", "name": "cni"}})),
        )
        .await;
    cluster.add_rule("r", json!({})).await;
    cluster.reports(RULES, "r", "Deadlock", "False").await;
    daemon_set(&cluster, "cni", json!([])).await;
    let deadlock = cluster.reports(RULES, "r", "Deadlock", "True").await;
    assert!(
        ["default/cni", "{key: readiness.k8s.io/test, operator: Exists"]
            .iter()
            .all(|words| text(&deadlock["message"]).contains(words)),
        "{deadlock}"
    );
    for command in ["why n", "doctor"] {
        assert!(crate::cli::run(&cluster, command, b"").await.1.contains("Add the toleration"), "{command}");
    }
    let tolerant = json!({"spec": {"template": {"spec": {"tolerations": [{"key": TAINT, "operator": "Exists"}]}}}});
    cluster.patch(&paths::within(paths::DAEMON_SETS, "default"), "cni", tolerant).await;
    cluster.reports(RULES, "r", "Deadlock", "False").await;
}

#[tokio::test]
async fn every_example_applies_as_it_is() {
    let cluster = Cluster::start().await;
    let coordinator = cluster.coordinator(&[]).await;
    cluster.register_webhooks(&coordinator).await;
    cluster
        .kubectl(&["apply", "--validate=strict", "-f", repository().join("examples").to_str().unwrap()])
        .await
        .unwrap();
    for collection in [RULES, PROBES] {
        let objects = cluster.client.list_metadata(collection).await.unwrap();
        assert!(objects.len() >= 6);
        for object in objects {
            assert_ne!(
                cluster.reports(collection, &object.name, "Ready", "True").await["reason"],
                "EnforcedWithWarnings"
            );
        }
    }
}
