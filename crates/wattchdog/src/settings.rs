//! A subject's settings as written. One definition serves the flags and the keys of `[[watch]]`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use wattchdog_app::values::{Name, Parsed, Time, TimeOrOff};
use wattchdog_energy::units::{Joules, Watts};

#[derive(Args, Clone, Deserialize)]
pub struct ProbeSettings {
    /// The server's base URL, with or without /v1
    pub url: String,
    /// One deadline for a completion's whole reply [default: 60s]
    #[arg(long, value_name = "TIME")]
    pub probe_timeout: Option<Time>,
    /// The timeout for a round of free checks, which use no GPU [default: 5s, or the probe timeout if shorter]
    #[arg(long, value_name = "TIME")]
    pub check_timeout: Option<Time>,

    /// vllm, sglang, llama.cpp, tgi, ollama, triton, nim, litellm or openai [default: ask the server]
    #[arg(long, help_heading = "Server")]
    pub engine: Option<String>,
    /// The model to probe [default: the first that is served]
    #[arg(long, help_heading = "Server")]
    pub model: Option<String>,
    /// The environment variable that holds the API key [default: WATTCHDOG_API_KEY, if it is set]
    #[arg(long, value_name = "VARIABLE", help_heading = "Server")]
    pub api_key_env: Option<String>,
    /// A file that holds the API key; it is read again at every tick
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    pub api_key_file: Option<PathBuf>,
    /// A private CA, or the server's self-signed certificate, as PEM
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    pub ca_file: Option<PathBuf>,
    /// The URL of the engine's metrics, if not in the usual place, or "off"
    #[arg(long, value_name = "URL", help_heading = "Server")]
    pub metrics_url: Option<String>,
    /// This llama.cpp server sleeps when idle, so space the probes out until it does
    #[arg(long, help_heading = "Server")]
    #[serde(default)]
    pub sleeps: bool,

    /// chat, completion or embedding [default: chat, or completion for --expect without --prompt]
    #[arg(long, value_name = "KIND", help_heading = "Request")]
    pub request: Option<String>,
    /// What to ask [default: a greeting, or "1, 2, 3, 4," for a completion]
    #[arg(long, value_name = "TEXT", help_heading = "Request")]
    pub prompt: Option<String>,
    /// Text that the answer must contain; 5 suits the default prompt
    #[arg(long, value_name = "TEXT", help_heading = "Request")]
    pub expect: Option<String>,
    /// How many tokens to ask for [default: 4]
    #[arg(long, value_name = "N", help_heading = "Request")]
    pub max_tokens: Option<u32>,
    /// The route to POST to, below the server's root
    #[arg(long, value_name = "PATH", help_heading = "Request")]
    pub request_path: Option<String>,
    /// Your own JSON body, or @FILE; {{model}} and {{nonce}} are filled in
    #[arg(long, value_name = "JSON", help_heading = "Request")]
    pub request_body: Option<String>,
}

#[derive(Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "Watching")]
pub struct WatchSettings {
    /// The server's name in `status`, `disarm` and the restore budget [default: host:port]
    #[arg(long)]
    pub name: Option<Name>,
    /// How often to run the free checks, which use no GPU [default: 60s]
    #[arg(long, value_name = "TIME")]
    pub tick: Option<Time>,
    /// How often a real completion is sent while nothing is wrong [default: 10m]
    #[arg(long, value_name = "TIME")]
    pub probe_every: Option<Time>,
    /// Your own check, run by `sh -c` at every tick; a failure triggers a probe
    #[arg(long, value_name = "COMMAND")]
    pub check_command: Option<String>,
    /// How long to let a model that fell asleep by itself sleep before a probe wakes it, or "off" [default: 6h]
    #[arg(long, value_name = "TIME")]
    pub wake_every: Option<Parsed<TimeOrOff>>,
    /// How many RDMA queue pairs this host has when healthy; fewer trigger a probe
    #[arg(long, value_name = "N")]
    pub rdma_queue_pairs: Option<u64>,
    /// Count the queue pairs of this device alone
    #[arg(long, value_name = "DEVICE")]
    pub rdma_device: Option<String>,

    /// The node that it runs on, as the gate names it [default: a pod's own]
    #[arg(long, value_name = "NAME")]
    pub node: Option<Name>,
    /// The gate of its node's cluster, where several gates share the store
    #[arg(long, value_name = "NAME")]
    pub gate: Option<Name>,

    /// The average power that probes may use, like 10W; this sets the interval once a probe's energy is known
    #[arg(long, value_name = "POWER", help_heading = "A budget in watts")]
    pub budget: Option<Parsed<Watts>>,
    /// The longest time allowed to detect a zombie; this takes priority over --budget [default: 1h]
    #[arg(long, value_name = "TIME", help_heading = "A budget in watts")]
    pub detect_within: Option<Time>,
    /// The energy of one probe, like 3.7Wh, used until it has been measured
    #[arg(long, value_name = "ENERGY", help_heading = "A budget in watts")]
    pub probe_energy: Option<Parsed<Joules>>,

    /// The command that restores the server, run by `sh -c` [default: only report]
    #[arg(long, value_name = "COMMAND", help_heading = "Restoring")]
    pub restore: Option<String>,
    /// How many real completions must fail in a row before a restore [default: 3]
    #[arg(long, value_name = "N", help_heading = "Restoring")]
    pub failures: Option<u32>,
    /// How many must time out in a row, if no token counters show whether the server is just busy [default: 10]
    #[arg(long, value_name = "N", help_heading = "Restoring")]
    pub timeouts: Option<u32>,
    /// How long failures do not count after a start or a restore [default: 10m]
    #[arg(long, value_name = "TIME", help_heading = "Restoring")]
    pub grace: Option<Time>,
    /// Run by `sh -c` while its port is closed; exit status 0 says that it is starting
    #[arg(long, value_name = "COMMAND", help_heading = "Restoring")]
    pub starting_command: Option<String>,
    /// How long a server may take to load, unless its process shows progress [default: 1h]
    #[arg(long, value_name = "TIME", help_heading = "Restoring")]
    pub load_timeout: Option<Time>,
    /// The restore command's time limit [default: 5m]
    #[arg(long, value_name = "TIME", help_heading = "Restoring")]
    pub restore_timeout: Option<Time>,
    /// The most restores in any hour [default: 3]
    #[arg(long, value_name = "N", help_heading = "Restoring")]
    pub restores_per_hour: Option<u32>,

    /// Watch each pod that has these labels; the URL then has {ip} for its address
    #[arg(long, value_name = "LABELS", help_heading = "Kubernetes")]
    pub selector: Option<String>,
    /// The pods' namespace [default: the kubeconfig's, or that of wattchdog's pod]
    #[arg(long, help_heading = "Kubernetes")]
    pub namespace: Option<String>,
    /// The kubeconfig context to use [default: the current one]
    #[arg(long, help_heading = "Kubernetes")]
    pub context: Option<String>,
    /// Restore a pod by deleting it
    #[arg(long, help_heading = "Kubernetes")]
    #[serde(default)]
    pub delete_pods: bool,
    /// Also delete the pods that share this label's value with it
    #[arg(long, value_name = "KEY", help_heading = "Kubernetes")]
    pub group_label: Option<String>,

    /// Changes with any of these settings.
    #[arg(skip)]
    #[serde(skip)]
    pub stamp: String,
    /// Where its cards' power is read.
    #[arg(skip)]
    #[serde(skip)]
    pub meter_window: Option<Duration>,
}
