use crate::mock::*;
use crate::sandbox::Sandbox;

const KEY: &str = "sk-very-secret-key";

fn everything_kept(sandbox: &Sandbox) -> String {
    let files = std::fs::read_dir(sandbox.path("state")).unwrap();
    files
        .map(|file| sandbox.read(file.unwrap().path().to_str().unwrap()))
        .collect()
}

#[test]
fn a_key_that_the_server_or_the_command_echoes_reaches_neither_logs_nor_store() {
    let (sandbox, mock) = (Sandbox::new().env("WATTCHDOG_API_KEY", KEY), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &["--restore", "env # TOKEN=in-the-command"]);
    watcher.wait_for("probe.healthy");
    assert_eq!(
        mock.asked("/metrics")[0].authorization,
        format!("Bearer {KEY}")
    );
    mock.set(
        CHAT,
        computed(|asked| Answer::Body(500, format!("failed for {}", asked.authorization))),
    );
    assert!(
        watcher.wait_for("restore.finished")["output"]
            .as_str()
            .unwrap()
            .contains("WATTCHDOG_API_KEY=[secret]")
    );
    watcher.nth(2, "restore.started");
    let kept = watcher.output() + &everything_kept(&sandbox);
    assert!(
        kept.contains("failed for Bearer [secret]")
            && !kept.contains(KEY)
            && !kept.contains("in-the-command")
    );
}

#[test]
fn a_password_in_the_url_is_sent_and_never_shown() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url.replace("://", "://dog:hush-hush@"), &[]);
    watcher.nth(2, "probe.healthy");
    assert_eq!(
        mock.asked(CHAT)[0].authorization,
        "Basic ZG9nOmh1c2gtaHVzaA=="
    );
    assert!(!(watcher.output() + &everything_kept(&sandbox)).contains("hush-hush"));
}

#[test]
fn a_databases_password_is_not_in_its_error() {
    let not_postgres = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "postgres://dog:hush-hush@{}/fleet",
        not_postgres.local_addr().unwrap()
    );
    std::thread::spawn(move || not_postgres.incoming().for_each(drop));
    let ran = Sandbox::new().run(&["status", "--json", "--state", &url]);
    assert!(
        ran.code == 2
            && ran.err.contains("postgres://dog@")
            && !(ran.out + &ran.err).contains("hush"),
        "{}",
        ran.err
    );
}

#[test]
fn a_key_file_is_read_again_when_it_is_rotated() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    mock.set(
        CHAT,
        computed(|asked| {
            if asked.authorization == "Bearer sk-new" {
                completion("Hi")
            } else {
                status(401)
            }
        }),
    );
    sandbox.write("key", "sk-old\n");
    let watcher = sandbox.watch(&mock.url, &["--api-key-file", "key"]);
    assert_eq!(watcher.wait_for("probe.blind")["cause"], "key_rejected");
    sandbox.write("key", "sk-new\n");
    watcher.wait_for("probe.healthy");
}

#[test]
fn the_key_goes_to_no_other_host() {
    let (sandbox, mock, other) = (
        Sandbox::new().env("WATTCHDOG_API_KEY", KEY),
        Mock::vllm(),
        Mock::vllm(),
    );
    sandbox.run(&[
        "probe",
        &mock.url,
        "--metrics-url",
        &format!("{}/metrics", other.url.replace("127.0.0.1", "localhost")),
    ]);
    assert_eq!(other.asked("/metrics")[0].authorization, "");
}
