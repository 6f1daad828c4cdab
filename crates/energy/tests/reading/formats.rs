use std::time::Duration;

use wattchdog_energy::read::Options;

use crate::{assert_says, plain, with};

const TWO: &str = "0 30.0, 1 105.0 in 10 s";

#[test]
fn every_format_gives_the_same_two_cards() {
    let files = [
        "timestamp,device,watts\n1772409600,0,20\n1772409600,1,100\n1772409610,0,40\n1772409610,1,110\n",
        "timestamp, index, power.draw [W], power.limit [W]\n\
         2026/03/02 00:00:00.000, 0, 20.00 W, 700.00 W\n2026/03/02 00:00:00.000, 1, 100.00 W, 700.00 W\n\
         2026/03/02 00:00:10.000, 0, 40.00 W, 700.00 W\n2026/03/02 00:00:10.000, 1, 110.00 W, 700.00 W\n",
        "#Date       Time        gpu    pwr  gtemp\n#YYYYMMDD   HH:MM:SS    Idx      W      C\n\
         20260302   00:00:00      0     20     31\n 20260302   00:00:00      1    100      -\n\
         20260302   00:00:10      0     40     31\n 20260302   00:00:10      1    110      -\n",
        r#"{"ts":1772409600000,"gpu":0,"power_w":20}
           {"ts":1772409600000,"gpu":1,"power_w":100}
           {"gpu":0,"ts":1772409610000,"power_w":40}
           {"ts":1772409610000,"gpu":1,"power_w":"110"}"#,
        r#"[{"time":"2026-03-02T00:00:00Z","gpus":[{"index":0,"power":20},{"index":1,"power":100}]},
            {"time":"2026-03-02T00:00:10Z","gpus":[{"index":0,"power":40},{"index":1,"power":110}]}]"#,
        r#"{"status":"success","data":{"resultType":"matrix","result":[
            {"metric":{"__name__":"DCGM_FI_DEV_POWER_USAGE","gpu":"0"},"values":[[1772409600,"20"],[1772409605,"NaN"],[1772409610,"40"]]},
            {"metric":{"__name__":"DCGM_FI_DEV_POWER_USAGE","gpu":"1"},"values":[[1772409600,"100"],[1772409610,"110"]]}]}}"#,
        "nvidia_smi,index=0 power_draw=20,power_limit=700 1772409600000000000\n\
         nvidia_smi,index=1 power_draw=100i,power_limit=700 1772409600000000000\n\
         nvidia_smi,index=0 power_draw=40,power_limit=700 1772409610000000000\n\
         nvidia_smi,index=1 power_draw=110i,power_limit=700 1772409610000000000\n",
        "timestamp,device,energy_mj\n1772409600,0,5000\n1772409600,1,0\n1772409610,0,305000\n1772409610,1,1050000\n",
    ];
    for file in files {
        assert_eq!(plain(file), TWO, "{file}");
    }
}

#[test]
fn a_log_without_times_needs_its_interval() {
    let log = "#Entity   POWER\nID         W\nGPU 0     20.000\nGPU 1     100.000\n\
        #Entity   POWER\nID         W\nGPU 0     40.000\nGPU-I 3   40.000\nGPU 1     110.000\n";
    assert_says(plain(log), &["has no times", "--interval"]);
    assert_eq!(
        with(
            &Options {
                interval: Some(Duration::from_secs(10)),
                ..Options::default()
            },
            log
        ),
        TWO
    );
}

#[test]
fn grafana_mixes_units_in_one_column() {
    let export = "\u{feff}sep=;\r\n\"Time\";\"GPU 0\"\r\n2026-03-02 00:00:00;900 W\r\n2026-03-02 00:00:10;1.10 kW\r\n";
    assert_eq!(plain(export), "GPU 0 1000.0 in 10 s");
}

#[test]
fn what_totals_or_contains_the_cards_is_not_added_to_them() {
    for name in ["total", "Total (W)", "bmc", "pdu", "anything", "meter7"] {
        let wide = format!(
            "time,gpu0,gpu1,{name}\n1772409600,20,100,120\n1772409605,30,105,135\n1772409610,40,110,150\n"
        );
        assert_eq!(plain(wide), "gpu0 30.0, gpu1 105.0 in 10 s", "{name}");
    }
    let named = "time,gpu0_w,gpu1_w,node_watts\n1772409600,20,100,700\n1772409610,40,110,750\n";
    assert_eq!(plain(named), "gpu0 30.0, gpu1 105.0 in 10 s");
    assert_eq!(
        plain(named.replace("node_watts", "avg_power")),
        "gpu0 30.0, gpu1 105.0 in 10 s"
    );
    let long = "timestamp,device,watts\n1772409600,gpu0,20\n1772409600,total,500\n1772409610,gpu0,40\n1772409610,total,520\n";
    assert_eq!(plain(long), "gpu0 30.0 in 10 s");
    let wall = "Time,07-17-2024 08:40:40.000,Watts,300.0,Volts,200.0,Ch1,Watts,100.0\n\
        Time,07-17-2024 08:40:45.000,Watts,-1.0,Volts,200.0,Ch1,Watts,100.0\n\
        Time,07-17-2024 08:40:50.000,Watts,500.0,Volts,200.0,Ch1,Watts,200.0\n";
    assert_eq!(plain(wall), "node 400.0 in 10 s");
}

#[test]
fn mig_slices_count_once_and_hosts_stay_apart() {
    let series = |host: &str, slice: u8, watts: f64| {
        format!(
            "DCGM_FI_DEV_POWER_USAGE{{gpu=\"0\",UUID=\"GPU-{host}\",Hostname=\"{host}\",GPU_I_ID=\"{slice}\"}} {watts}\n"
        )
    };
    let page = [
        series("a", 1, 50.0),
        series("a", 2, 50.2),
        series("b", 1, 70.0),
    ]
    .concat();
    assert_eq!(plain(page), "a/0 50.1, b/0 70.0 in 0 s");
}

#[test]
fn flags_name_the_columns_that_the_header_does_not() {
    let file = "when,slot,reading,spare\n1772409600,0,20000,1\n1772409600,1,100000,1\n1772409610,0,40000,1\n1772409610,1,110000,1\n";
    let options = Options {
        time_column: Some("When".into()),
        device_columns: vec!["2".into()],
        power_columns: vec!["reading".into()],
        unit: wattchdog_energy::read::Unit::of_cell("mW"),
        ..Options::default()
    };
    assert_eq!(with(&options, file), TWO);
    assert_says(
        with(
            &Options {
                power_columns: vec!["watts".into()],
                ..options
            },
            file,
        ),
        &["\"watts\"", "reading"],
    );
}

#[test]
fn cards_that_take_turns_without_names_are_not_read_as_one() {
    let polls = (0..11).map(|second| {
        format!("2026/03/02 00:00:{second:02}.000, 30 W\n2026/03/02 00:00:{second:02}.000, 105 W\n")
    });
    let file = format!("timestamp, power.draw [W]\n{}", String::from_iter(polls));
    assert_says(plain(&file), &["--cards 2"]);
    assert_eq!(
        with(
            &Options {
                cards: Some(2),
                ..Options::default()
            },
            &file
        ),
        TWO
    );
    let polls =
        (0..3000).map(|second| {
            format!("{}, {} W\n", 1_772_409_600 + second, 30 + second % 7)
                .repeat(if second < 1500 { 2 } else { 1 })
        });
    let dropped = format!(
        "timestamp, power.draw [W]\n{}",
        String::from_iter(polls).replacen("30 W", "90 W", 1)
    );
    assert_says(
        with(
            &Options {
                cards: Some(2),
                ..Options::default()
            },
            dropped,
        ),
        &["do not have 2 rows"],
    );
}

#[test]
fn cards_of_one_name_in_two_places_stay_two() {
    for place in ["cluster", "box"] {
        let polls = (0..=10)
            .map(|second| format!("{0},east,0,30\n{0},west,0,105\n", 1_772_409_600 + second));
        assert_eq!(
            plain(format!(
                "time,{place},gpu,watts\n{}",
                String::from_iter(polls)
            )),
            "east/0 30.0, west/0 105.0 in 10 s"
        );
    }
}
