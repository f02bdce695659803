//! The metrics, and the dashboards and alerts that stand on them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use faultline_job::Spec;
use faultline_server::Submission;
use serde_json::Value;

use super::harness::{Daemon, Known, job, piped_job};
use crate::common::{Scratch, eventually, succeeded};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The status and body of the answer to a request such as `GET /metrics`.
fn http(address: SocketAddr, request: &str) -> Option<(String, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    answer.split_once("\r\n\r\n").map(|(head, body)| (head[9..12].to_owned(), body.to_owned()))
}

fn value(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix("faultline_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn metrics_agree_with_the_jobs_results_and_hold_no_users_text() {
    let scratch = Scratch::new();
    assert_eq!(Daemon::start(&scratch, "").client.status().unwrap().metrics_address, None);
    let (daemon, _trace) = (Daemon::start(&scratch, "--metrics 127.0.0.1:0"), Known::small(&scratch));
    let address = daemon.client.status().unwrap().metrics_address.unwrap();
    let scrape = || http(address, "GET /metrics").unwrap().1;
    let spec = Spec { resident: Some(256 << 10), ..Spec::default() };
    let tiered = || Submission { spec: spec.clone(), memory: Some("secret".into()), ..job(&scratch, "small.bin") };

    daemon.run(tiered());
    let unmeasured = scrape();
    assert_eq!(value(&unmeasured, "account_seconds_total{row=\"hash\"}"), Some(0.0), "{unmeasured}");
    assert_eq!(value(&unmeasured, "major_faults_total"), Some(0.0));
    let ended = daemon.run(Submission { measure: Some(Default::default()), ..tiered() });
    let (page, tiers, account) = (scrape(), ended.outcome.unwrap().tiers, ended.measurement.unwrap().account);
    assert_eq!(value(&page, "accesses_total"), Some(40_000.0));
    assert_eq!(value(&page, "jobs_ended_total{state=\"done\"}"), Some(2.0));
    assert_eq!(value(&page, "tier_evictions_total"), Some(tiers.evictions as f64));
    assert_eq!(value(&page, "tier_bytes{tier=\"compressed\"}"), Some(tiers.compressed.bytes as f64));
    assert!(tiers.compressed.bytes > 0 && value(&page, "account_seconds_total{row=\"tier\"}") > Some(0.0), "{page}");
    for (row, ns) in account.rows() {
        assert_eq!(
            value(&page, &format!("account_seconds_total{{row=\"{row}\"}}")),
            ns.map(|ns| ns as f64 / 1e9),
            "{row}"
        );
    }
    assert!(!page.contains("secret") && !page.contains("small.bin"));
    assert_eq!(http(address, "POST /metrics").unwrap().0, "405");
    assert_eq!(http(address, "GET /v1/jobs").unwrap().0, "404");
}

/// `stat --metrics`, which is asked to end when this is dropped.
struct Served(Child, SocketAddr);

impl Served {
    fn start(scratch: &Scratch, target: &str) -> Self {
        let mut command = scratch.command(&format!("stat --metrics 127.0.0.1:0 {target}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let remark = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self(child, remark.split('/').nth(2).unwrap_or_else(|| panic!("{remark}")).parse().unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM);
        eventually("stat to end", || self.0.try_wait().unwrap());
    }
}

#[test]
fn a_programs_metrics_follow_it_and_idle_connections_keep_no_scrape_out() {
    let scratch = Scratch::new();
    let mut served = Served::start(&scratch, "--probes fallback -- sh -c 'read secret; /bin/true; read secret'");
    let address = served.1;
    let scrape = |series: &str| value(&http(address, "GET /metrics")?.1, series);
    let faults = "faults_total{region=\"unknown\"}";
    eventually("the shell to wait", || scrape("program_threads{state=\"idle\"}").filter(|&idle| idle == 1.0));
    let before = scrape(faults).unwrap();
    served.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    eventually("the child's faults", || scrape(faults).filter(|&now| now > before));

    let idle: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    let page = http(address, "GET /metrics").unwrap().1;
    let mut newest = idle.last().unwrap();
    newest.set_nonblocking(true).unwrap();
    assert_eq!(newest.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock, "it waited for no timeout");
    assert!(value(&page, "program_resident_bytes") > Some(0.0) && !page.contains("secret"), "{page}");
    assert!(!page.contains("fault_guest"), "the fallback cannot time faults: {page}");
    assert!(scratch.fails(1, &format!("stat --metrics {address} -- touch ran")).contains("cannot serve metrics"));
    assert!(!scratch.path("ran").exists());
}

#[test]
#[ignore = "needs promtool"]
fn the_configuration_is_valid_and_each_alert_fires_when_it_should() {
    let promtool = |arguments: &[&str]| {
        succeeded(
            &Command::new("promtool")
                .args(arguments)
                .current_dir(repository("dashboards/prometheus"))
                .output()
                .unwrap(),
        )
    };
    promtool(&["check", "config", "prometheus.yml"]);
    promtool(&["test", "rules", "alerts_test.yml"]);
}

struct Prometheus(Child, SocketAddr);

impl Prometheus {
    /// Runs the configuration that we ship, with a shorter interval and the test's own port.
    fn start(scratch: &Scratch, target: SocketAddr, program: SocketAddr) -> Self {
        let shipped = |name: &str| fs::read_to_string(repository("dashboards/prometheus").join(name)).unwrap();
        let configuration = shipped("prometheus.yml").replace("127.0.0.1:9464", &target.to_string());
        let configuration = configuration.replace("127.0.0.1:9465", &program.to_string());
        scratch.write("prometheus.yml", configuration.replace("scrape_interval: 5s", "scrape_interval: 1s"));
        scratch.write("alerts.yml", shipped("alerts.yml"));
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ]);
        Self(command.current_dir(scratch.dir()).stderr(Stdio::null()).spawn().unwrap(), address)
    }

    /// Whether the query gives a number. One that Prometheus cannot parse fails the test.
    fn has_data(&self, query: &str) -> bool {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let Some((status, body)) = http(self.1, &format!("GET /api/v1/query?query={encoded}")) else { return false };
        assert!(status == "200" || status == "503", "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        let mut series = answer["data"]["result"].as_array().into_iter().flatten();
        series.any(|series| series["value"][1].as_str().unwrap().parse::<f64>().unwrap().is_finite())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The query of every panel, with Grafana's variables filled in.
fn panel_queries() -> Vec<String> {
    let mut queries = Vec::new();
    for file in fs::read_dir(repository("dashboards/grafana")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        for panel in dashboard["panels"].as_array().unwrap() {
            let targets = panel["targets"].as_array().unwrap();
            assert!(!targets.is_empty(), "{panel}");
            queries.extend(targets.iter().map(|target| target["expr"].as_str().unwrap().to_owned()));
        }
    }
    queries.iter().map(|query| query.replace("$instance", ".*").replace("$__rate_interval", "2m")).collect()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_lowercase() && character != '_');
    words.filter(|word| word.starts_with("faultline_")).collect()
}

#[test]
#[ignore = "needs prometheus, promtool and eBPF privilege"]
fn kernel_prometheus_gets_data_for_every_panel_and_alert() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "--metrics 127.0.0.1:0 --measure-all --jobs 2");
    let (address, trace) = (daemon.client.status().unwrap().metrics_address.unwrap(), Known::small(&scratch));
    let program = Served::start(&scratch, "--max-overhead 3 -- sh -c 'while /bin/true; do sleep 0.1; done'");
    let prometheus = Prometheus::start(&scratch, address, program.1);
    let (running, mut writer) = piped_job();
    daemon.client.submit(running).unwrap();
    writer.write_all(&trace.bytes).unwrap();

    let alerts = fs::read_to_string(repository("dashboards/prometheus/alerts.yml")).unwrap();
    let mut empty = panel_queries();
    assert!(empty.len() > 30);
    empty.extend(metric_names(&alerts).into_iter().map(str::to_owned));
    let mut size = 0;
    eventually("data for every query", || {
        // Ever larger guests miss the whale cache, so that the region cache is asked too.
        size += 1;
        scratch.ok(&format!("gen touch --size {size}M -o growing.bin"));
        let spec = Spec { thp: faultline_mapping::Thp::None, ..Spec::default() };
        daemon.run(Submission { spec, ..job(&scratch, "growing.bin") });
        std::thread::sleep(std::time::Duration::from_millis(500));
        empty.retain(|query| !prometheus.has_data(query));
        assert!(size < 100, "no data for {empty:#?}");
        empty.is_empty().then_some(())
    });

    for address in [address, program.1] {
        assert_documented_and_valid(&scratch, http(address, "GET /metrics").unwrap().1);
    }
}

fn assert_documented_and_valid(scratch: &Scratch, page: String) {
    let documented = fs::read_to_string(repository("docs/reference/metrics.md")).unwrap();
    for family in page.lines().filter_map(|line| line.strip_prefix("# TYPE faultline_")?.split(' ').next()) {
        assert!(documented.contains(&format!("`{family}")), "docs/reference/metrics.md lacks {family}");
    }
    scratch.write("page", page);
    let page = fs::File::open(scratch.path("page")).unwrap();
    succeeded(&Command::new("promtool").args(["check", "metrics"]).stdin(page).output().unwrap());
}
