//! HLS and DASH.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::process::Command;

use crate::lab::{Api, Fleet, HOST, Lab, Node, Origin, Output, Reply, SLOW, content, eventually, site};

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn playlist(numbers: std::ops::Range<u64>, seconds: u32) -> String {
    let head = format!("#EXTM3U\n#EXT-X-TARGETDURATION:{seconds}\n#EXT-X-MEDIA-SEQUENCE:{}\n", numbers.start);
    numbers.fold(head, |text, number| format!("{text}#EXTINF:{seconds},\n{number}.ts\n"))
}

/// Returns the numbers of the segments that it has had, up to `last`.
async fn view(edge: &Node, last: u64) -> Vec<u64> {
    let (client, mut had) = (
        reqwest::Client::builder()
            .use_preconfigured_tls(crate::lab::trusting(&edge.ca).unwrap())
            .no_proxy()
            .build()
            .unwrap(),
        Vec::new(),
    );
    let get = async |name: &str| {
        let request = client.get(format!("http://{}:8080/{name}", edge.address)).header("host", HOST);
        request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap()
    };
    while had.last() < Some(&last) {
        let list = get("live.m3u8").await;
        for number in str::from_utf8(&list).unwrap().lines().filter_map(|line| line.strip_suffix(".ts")?.parse().ok()) {
            if had.last() < Some(&number) {
                assert!(get(&format!("{number}.ts")).await == content(20_000, number as u8));
                had.push(number);
            }
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
    }
    had
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_hundred_viewers_cost_the_origin_each_segment_once_and_miss_none_when_a_parent_is_killed() {
    let Fleet { control, edges, origin, shield, .. } = &mut Fleet::new().await;
    let (newest, _other) = (
        std::sync::Arc::new(std::sync::atomic::AtomicU64::new(1)),
        control.join("shield", "second", "elsewhere").await,
    );
    let listed = newest.clone();
    origin.answer(move |seen| match seen.target[1..].strip_suffix(".ts") {
        Some(number) => Reply::ok(content(20_000, number.parse().unwrap()), &[]),
        None => {
            Reply::ok(playlist(0..listed.load(std::sync::atomic::Ordering::Relaxed), 1), &["Cache-Control: no-cache"])
        }
    });
    control.deploy(site(origin, "video = 'live'")).await.ok();
    let viewers = join_all(edges.iter().cycle().take(500).map(|edge| view(edge, 9)));
    let encoder = async {
        for count in 2..=10 {
            // All PoPs have the last segment, so that the parent takes none with it.
            for edge in edges.iter() {
                edge.get(&format!("/{}.ts", count - 2)).await;
                edge.get(&format!("/{}.ts", count - 2)).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            if count == 5 {
                shield.kill().await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            newest.store(count, std::sync::atomic::Ordering::Relaxed);
        }
    };
    let (began, (had, ())) = (Instant::now(), tokio::join!(viewers, encoder));
    assert!(had.iter().all(|had| had.iter().copied().eq(0..10)));
    let mut sent = BTreeMap::<_, u128>::new();
    origin.all().into_iter().for_each(|seen| *sent.entry(seen.target).or_default() += 1);
    assert!(
        sent.remove("/live.m3u8") < Some(began.elapsed().as_millis() / 100) && sent.values().eq(&[1; 10]),
        "{sent:?}"
    );
}

#[tokio::test]
async fn chunks_and_blocking_reloads_reach_all_viewers_from_one_fetch() {
    let Fleet { control, edges, origin, .. } = &Fleet::new().await;
    control.deploy(site(origin, "video = 'live'")).await.ok();
    let gate = origin.gated(|seen, gate| match seen.target.ends_with(".m4s") {
        true => Reply::chunked(&[]).chunk("first").wait(gate).chunk("second").chunk(""),
        false => Reply::ok("#EXTM3U\n", &["Cache-Control: no-cache"]).after(gate),
    });
    let reloads: Vec<_> =
        edges.iter().cycle().take(20).map(|edge| edge.get("/a.m3u8?_HLS_msn=7&_HLS_part=2").later()).collect();
    let mut bodies = Vec::new();
    for edge in edges.iter().cycle().take(20) {
        let mut body = edge
            .get("/7.m4s")
            .header("range", "bytes=0-")
            .header("cache-control", "no-cache")
            .open()
            .await
            .unwrap()
            .into_body();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "first");
        bodies.push(body);
    }
    gate.open();
    assert!(
        join_all(bodies.into_iter().map(|body| body.read(99))).await.into_iter().all(|rest| rest.unwrap() == "second")
    );
    assert!(
        join_all(reloads)
            .await
            .into_iter()
            .map(Result::unwrap)
            .all(|it| it.status == 200 && it.header("cache-control") == "no-cache")
    );
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_race_takes_the_first_of_two_shields() {
    let Fleet { control, edges, origin, .. } = &Fleet::new().await;
    let _other = control.join("shield", "second", "elsewhere").await;
    control.deploy(site(origin, "video = 'live'\nrace = true")).await.ok();
    let _shut =
        origin.gated(
            |seen, gate| if seen.number == 1 { Reply::ok("slow", &[]).after(gate) } else { Reply::ok("quick", &[]) },
        );
    assert_eq!(edges[0].get("/1.ts").await.text(), "quick");
}

#[tokio::test]
async fn one_token_covers_a_folder_outside_the_cache_key_and_the_next_segments_are_prefetched() {
    let lab = Lab::new().await;
    lab.node.write("key", KEY);
    lab.deploy("video = 'on-demand'\n[[rules]]\nsigned_with = 'key'").await;
    lab.origin.answer(|seen| {
        Reply::ok(
            if seen.target.ends_with(".ts") { "segment".to_owned() } else { playlist(0..9, 4) + "#EXT-X-ENDLIST" },
            &[],
        )
    });
    let token = async |ttl| {
        lab.node
            .operate(&format!("sign http://{HOST}/film/a.m3u8 --key key --prefix --ttl {ttl}"))
            .await
            .ok()
            .split('/')
            .nth(3)
            .unwrap()
            .to_owned()
    };
    let (one, other, brief) = (token(600).await, token(700).await, token(0).await);
    assert_eq!(lab.get(&format!("/{one}/film/a.m3u8")).await.header("cache-control"), "max-age=60");
    lab.origin.has_seen(2).await;
    assert_eq!(lab.get(&format!("/{one}/film/4.ts")).await.header("cache-control"), "max-age=86400");
    lab.origin.has_seen(5).await;
    eventually("it is stored", async || lab.get(&format!("/{other}/film/0.ts")).await.cache_status() == "hit").await;
    assert!(lab.origin.all()[..5].iter().map(|seen| &seen.target[6..]).eq(["a.m3u8", "0.ts", "4.ts", "5.ts", "6.ts"]));
    for path in
        ["/other/0.ts", "/film/../other/0.ts", "/film/%2e%2e/0.ts", "/film/..%5c0.ts", "/film/..;/0.ts", "/filmed/0.ts"]
    {
        assert_eq!(lab.get(&format!("/{one}{path}")).await.status, 403, "{path}");
    }
    assert_eq!(lab.get("/film/0.ts").await.status, 403);
    eventually("it expires", async || lab.text(&format!("/{brief}/film/0.ts")).await.contains("expired")).await;
    assert!(!lab.node.operate("logs lab").await.ok().contains(&one[20..]));
}

async fn monitors(api: &Api) -> Vec<Value> {
    api.get("/v1/sites/lab/report?seconds=600").await["monitors"].as_array().unwrap().clone()
}

#[tokio::test]
async fn ffmpeg_publishes_live_hls_and_dash_into_a_bucket_and_plays_them_through_two_tiers_as_a_monitor_does() {
    let control = Node::control("control,store,shield", &[]).await;
    let names = crate::lab::NameServer::start().await;
    let edge = control.join_with("edge", "west", &["--pop", "west", "--resolver", &names.socket()]).await;
    names.point(HOST, edge.address).await;
    control.operate("bucket create live").await.ok();
    control.write("key", KEY);
    let (base, api) = (format!("http://{}:8080", edge.address), Api::of(&control));
    let deploy = async |rest: &str| {
        let route = "[[routes]]\npath = '/*'\nbucket = 'live'\nvideo = 'live'\npublish_with = 'key'";
        control.deploy(format!("name = 'lab'\nhosts = ['{HOST}']\nhttps_redirect = false\n{route}\n{rest}")).await.ok()
    };
    deploy("").await;
    assert_eq!(edge.get("/a.ts").method("PUT").header("authorization", "Bearer wrong").body("x").await.status, 401);
    // The edge stands in for a proxy, so that ffmpeg needs no name server. A tilde is a space within an argument.
    let ffmpeg = |arguments: String| {
        let mut command = Command::new("ffmpeg");
        command
            .args(["-nostdin", "-v", "error"])
            .args(arguments.split(' ').map(|word| word.replace('~', " ")))
            .env("http_proxy", &base)
            .env_remove("no_proxy")
            .kill_on_drop(true);
        command
    };
    let (source, at) = (
        "-re -f lavfi -i testsrc=size=160x90:rate=10 -t 600 -c:v libx264 -preset ultrafast -g 10 -pix_fmt yuv420p -method PUT",
        format!("http://encoder:{KEY}@{HOST}"),
    );
    let _encoders = [
format!("{source} -f hls -hls_time 1 -hls_list_size 30 -headers Authorization:Bearer~{KEY} http://{HOST}/hls/live.m3u8"),
format!("{source} -f dash -seg_duration 1 -window_size 30 -http_opts auth_type=basic {at}/dash/live.mpd"),
].map(|arguments| ffmpeg(arguments).spawn().unwrap());
    for list in ["/hls/live.m3u8", "/dash/live.mpd"] {
        eventually("it has segments", async || {
            let text = edge.get(list).await.text();
            text.contains("live3.ts") || text.contains(" r=\"")
        })
        .await;
        let said =
            Output::within(SLOW, &mut ffmpeg(format!("-i http://{HOST}{list} -frames:v 50 -f framecrc -"))).await.ok();
        assert_eq!(said.lines().filter(|line| line.starts_with("0,")).count(), 50, "{said}");
    }
    assert!(edge.get("/hls/live1.ts").await.header("cache-status").starts_with("selvedge-control;"));
    let monitor = |name: &str, list: &str| {
        format!(
            "[monitors.{name}]\nurl = 'http://{HOST}:8080/{name}/{list}'\npops = 'west'\nplay_seconds = 5\nevery_seconds = 1\n"
        )
    };
    deploy(&(monitor("hls", "live.m3u8") + &monitor("dash", "live.mpd"))).await;
    eventually("both are played", async || {
        monitors(&api)
            .await
            .iter()
            .filter(|runs| {
                runs["sums"]["bits_per_second"].as_u64() > Some(10_000) && runs["sums"]["startup"].as_u64() > Some(0)
            })
            .count()
            == 2
    })
    .await;
}

#[tokio::test]
async fn a_monitor_counts_a_streams_stalls_and_fails_when_it_stands_still() {
    let (node, origin) = (Node::control("control,store", &[]).await, Origin::start().await);
    let began = std::sync::OnceLock::new();
    origin.answer(move |seen| match seen.target.as_str() {
        "/master.m3u8" => Reply::ok(
            "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nnone.m3u8\n#EXT-X-STREAM-INF:BANDWIDTH=9\nlate.m3u8\n",
            &[],
        ),
        "/late.m3u8" => Reply::ok(
            playlist(
                0..if began.get_or_init(Instant::now).elapsed() > Duration::from_millis(1500) { 99 } else { 1 },
                1,
            ),
            &[],
        ),
        "/frozen.m3u8" => Reply::ok(playlist(0..3, 1), &[]),
        _ => Reply::ok(content(1000, 0), &[]),
    });
    let monitor = |name: &str, seconds| {
        format!(
            "[monitors.{name}]\nurl = '{}/{name}.m3u8'\nplay_seconds = {seconds}\nevery_seconds = 5\n",
            origin.url()
        )
    };
    node.deploy(site(&origin, &(monitor("master", 60) + &monitor("frozen", 2)))).await.ok();
    let api = Api::of(&node);
    eventually("both have run", async || monitors(&api).await.len() == 2).await;
    let [frozen, late] = &monitors(&api).await[..] else { panic!() };
    assert!(frozen["last"]["problem"].as_str().unwrap().contains("stood still"), "{frozen}");
    assert!(late["sums"]["stalls"] == 1 && late["sums"]["stalled"].as_u64() > Some(400_000), "{late}");
}

#[tokio::test]
async fn an_origin_gets_no_cookie_that_is_not_in_the_key_and_a_live_playlist_is_never_stale() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| {
        Reply::ok(
            format!("{}{}", seen.header("cookie"), seen.number),
            &["Cache-Control: max-age=1, stale-while-revalidate=60"],
        )
    });
    let rules = "video = 'live'\n[[rules]]\nwhen.path = '/own'\ncache.bypass = true";
    lab.node.deploy(site(&lab.origin, rules)).await.ok();
    for (target, text) in [("/key", "1"), ("/key", "1"), ("/own", "s=ada2"), ("/a.m3u8", "3"), ("/a.m3u8", "4")] {
        assert_eq!(lab.get(target).header("cookie", "s=ada").await.text(), text);
        tokio::time::sleep(Duration::from_millis(350)).await;
    }
}

#[tokio::test]
async fn an_encoder_that_hangs_up_at_once_writes_and_deletes_where_viewers_need_a_signature() {
    use tokio::io::AsyncWriteExt;
    let node = Node::control("control,store,edge", &[]).await;
    node.operate("bucket create live").await.ok();
    node.write("key", KEY);
    let routes = "[[routes]]\npath = '/*'\nbucket = 'live'\npublish_with = 'key'\n[[rules]]\nsigned_with = 'key'";
    node.deploy(format!("name = 'lab'\nhosts = ['{HOST}']\nhttps_redirect = false\n{routes}")).await.ok();
    let api = Api::of(&node);
    for (method, body, count) in [("PUT", "1\r\nx\r\n", 1), ("DELETE", "", 0)] {
        let head = format!("Host: {HOST}\r\nAuthorization: Bearer {KEY}\r\nTransfer-Encoding: chunked\r\n");
        // So that the request and the connection's end arrive together.
        node.signal(rustix::process::Signal::STOP);
        let mut stream = tokio::net::TcpStream::connect((node.address, 8080)).await.unwrap();
        stream.write_all(format!("{method} /a.ts HTTP/1.1\r\n{head}\r\n{body}0\r\n\r\n").as_bytes()).await.unwrap();
        drop(stream);
        node.signal(rustix::process::Signal::CONT);
        eventually(method, async || {
            api.get("/v1/buckets/live/objects").await.to_string().matches("a.ts").count() == count
        })
        .await;
    }
    let put = || node.get("/a.ts").method("PUT").body("x");
    let part = put().header("authorization", &format!("Bearer {KEY}")).header("content-range", "bytes 0-0/9");
    assert_eq!([put().await.status, part.await.status, node.get("/a.ts").await.status], [401, 400, 403]);
}
