use wattchdog_energy::plan::Demand;

use crate::tokens;

/// All the output tokens, or why they cannot be read.
fn total(file: &str) -> String {
    tokens(file, None).map_or_else(
        |error| error,
        |log| {
            let demand = Demand::of_log(&log);
            format!("{:.0}", demand.mean() * demand.duration().0)
        },
    )
}

fn running(totals: &[u32]) -> String {
    let rows = totals
        .iter()
        .zip(0..)
        .map(|(total, minute)| format!("{},{total}\n", 1_772_409_600 + minute * 60));
    format!("timestamp,tokens\n{}", String::from_iter(rows))
}

#[test]
fn every_format_counts_the_output_once() {
    let files = [
        "Time;Tokens\r\n14.03.2026 13:00:00;1.000.000\r\n;\r\n14.03.2026 13:01:00;1.006.000\r\n",
        "timestamp,prompt_tokens,completion_tokens,total_tokens,cached_tokens\n1772409600,0,0,0,0\n1772409660,50,6000,6050,9\n",
        "timestamp,engine,tokens,remark\n1772409600,0,10,\n1772409600,1,900,\n1772409660,0,4010,slow\n1772409660,1,2900,\n",
        "timestamp,type,tokens\n1772409600,input,0\n1772409600,output,0\n1772409600,Total,0\n\
         1772409660,input,50\n1772409660,output,6000\n1772409660,Total,6050\n",
        "timestamp,tokens (thousands)\n1772409600,1.5\n1772409660,7.5\n",
        "timestamp,tokens_per_minute\n1772409600,2000\n1772409660,4000\n",
        "timestamp,tokens_per_second\n1772409600,40\n1772409660,60\n",
        "{\"ts\":1772409600,\"model\":\"a\",\"output_tokens\":5}\n{\"ts\":1772409660,\"model\":\"a\",\"output_tokens\":6005}\n",
        "vllm:generation_tokens_total{engine=\"0\"} 0 1772409600000\nvllm:iteration_tokens_total_sum{engine=\"0\"} 0 1772409600000\n\
         vllm:generation_tokens_total{engine=\"0\"} 6000 1772409660000\nvllm:iteration_tokens_total_sum{engine=\"0\"} 9000 1772409660000\n",
        r#"{"data":{"resultType":"matrix","result":[
            {"metric":{"__name__":"vllm:generation_tokens_total","instance":"a","job":"x"},"values":[[1772409600,"0"],[1772409660,"6000"]]},
            {"metric":{"__name__":"vllm:generation_tokens_total","instance":"a","job":"y"},"values":[[1772409630,"3000"],[1772409660,"6000"]]}]}}"#,
    ];
    for file in files {
        assert_eq!(total(file), "6000", "{file}");
    }
}

#[test]
fn a_reset_adds_what_was_counted_since_unless_that_cannot_be() {
    assert_eq!(total(&running(&[9000, 9100, 9200, 30, 130])), "330");
    assert_eq!(total(&running(&[9000, 9100, 9200, 5000, 5100])), "400");
    assert_eq!(total(&running(&[9000, 9100, 0, 9300])), "300");
    assert_eq!(
        total(&running(&[9000, 9100, 4000, 4050, 9400, 9500])),
        "500"
    );
}

#[test]
fn what_is_no_running_total_is_refused() {
    assert!(
        total(&running(&[50, 90, 40, 30, 80, 20, 10, 70, 30, 20, 10])).contains("falls too often")
    );
    assert!(
        total("timestamp,tokens\n1772409600,1\n1772409600,900\n1772409660,5\n1772409660,950\n")
            .contains("same times")
    );
    assert!(
        total("timestamp,prompt_tokens\n1772409600,1\n1772409660,5\n")
            .contains("no count of output")
    );
    assert!(
        total("timestamp,requests\n1772409600,1\n1772409660,5\n").contains("no column of tokens")
    );
    assert!(total(&running(&[1, 2, 3]).replace(",2", ",two")).contains("line 3"));
    let joined = Vec::from_iter(
        (0..100).map(|minute| minute * 100 + if minute > 50 { 9_000_000 } else { 0 }),
    );
    assert!(total(&running(&joined)).contains("leaps by 9,000,100"));
    assert!(
        total("timestamp,prompt_tokens,total_tokens\n1772409600,1,2\n1772409660,5,9\n")
            .contains("not the output")
    );
    assert!(
        tokens(&running(&[1, 2]), Some("model"))
            .err()
            .unwrap()
            .contains("\"model\"")
    );
}

/// 200 requests at uneven times. `row` is given a request's number, its time and its output tokens.
fn requests(header: &str, row: impl Fn(u32, f64, u32) -> String) -> (String, String) {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut file, mut time, mut sum) = (header.to_owned(), 1_772_409_600.0, 0);
    for number in 0..200 {
        let output = rng.u32(1..900);
        time += f64::from(rng.u32(0..8));
        sum += output;
        file += &(row(number, time, output) + "\n");
    }
    (file, sum.to_string())
}

#[test]
fn one_row_for_each_request_is_added_up() {
    let files = [
        requests(
            "TIMESTAMP,ContextTokens,GeneratedTokens\n",
            |n, time, out| format!("{time},{},{out}", n * 37 % 50),
        ),
        requests("time,contexttokens,GENERATEDTOKENS\n", |_, time, out| {
            format!("{time},9,{out}")
        }),
        requests("time,tokens\n", |_, time, out| format!("{time},{out}")),
        requests("time,key,completion_tokens\n", |n, time, out| {
            format!("{time},k{n},{out}")
        }),
        requests("time,user,completion_tokens\n", |n, time, out| {
            format!("{time},u{},{out}", (n + out) % 40)
        }),
        requests(
            "time,Request tokens,Response tokens,Total tokens\n",
            |_, time, out| format!("{time},9,{out},{}", out + 9),
        ),
        requests("time,prompt_tokens,output_tokens\n", |n, _, out| {
            format!("{},9,{out}", 1_772_409_600 + n * 60)
        }),
        requests("time_ms,input_length,output_length\n", |n, _, out| {
            format!("{},9,{out}", n * 250)
        }),
        requests("", |n, time, out| {
            let usage = format!(
                r#""completion_tokens":{out},"completion_tokens_details":{{"reasoning_tokens":{out}}}"#
            );
            format!(r#"{{"id":"chatcmpl-{n}","created":{time},"usage":{{{usage}}}}}"#)
        }),
    ];
    for (file, sum) in files {
        assert_eq!(total(&file), sum, "{}", &file[..120]);
    }
    let (fixed, _) = requests("time,output_tokens\n", |_, time, _| format!("{time},128"));
    assert_eq!(total(&fixed), "25600");
}

#[test]
fn counters_are_not_taken_for_requests() {
    let (in_turn, _) = requests("time,tokens\n", |n, time, _| {
        format!("{time}.{n:03},{}", n % 2 * 5000 + n)
    });
    assert!(
        total(&in_turn).contains("falls too often"),
        "{}",
        total(&in_turn)
    );
    let (growing, _) = requests("time,tokens\n", |n, time, _| {
        format!("{time}.{n:03},{}", n * 100)
    });
    assert_eq!(total(&growing), "19900");
    let (stuck, _) = requests("time,tokens\n", |_, time, _| format!("{time},7000000"));
    assert_eq!(total(&stuck), "0");
}

#[test]
fn whole_numbers_as_the_times_of_requests_need_their_unit() {
    let (file, _) = requests("timestamp,output_length\n", |n, _, out| {
        format!("{},{out}", n * 20)
    });
    assert!(total(&file).contains("seconds or milliseconds"));
}

#[test]
fn an_id_on_each_request_does_not_run_into_the_limit_of_series() {
    let row = |n: u32| format!("{},{n:032x},2\n", 1_772_409_600 + n / 100);
    let file = format!(
        "time,id,output_length\n{}",
        String::from_iter((0..510_000).map(row))
    );
    assert_eq!(total(&file), "1020000");
}

#[test]
fn small_counts_at_uneven_times_that_only_rise_are_refused_unless_their_name_says_what_they_are() {
    let sweep = |column: &str| {
        let row = |request: u64| {
            format!(
                "{},{}\n",
                1_772_409_600 + request * request,
                100 + request / 10 * 100
            )
        };
        format!(
            "timestamp,{column}\n{}",
            String::from_iter((0..40).map(row))
        )
    };
    assert!(total(&sweep("output_tokens")).contains("may be a running total"));
    assert_eq!(total(&sweep("output_length")), "10000");
    assert_eq!(total(&sweep("tokens_total")), "300");
}
