use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_up_to_its_limit_and_starts_over_after_a_long_run() {
    let starts = Mutex::new(Vec::new());
    let work = async || {
        starts.lock().push(Instant::now());
        let count = starts.lock().len();
        if count == 12 {
            sleep(BACKOFF_RESET).await;
        }
        assert!(count == 13, "a bug");
    };
    Supervisor::default().keep("task", &work).await;
    let gaps: Vec<_> = starts
        .lock()
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).as_millis())
        .collect();
    assert_eq!(
        gaps,
        [
            100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000, 60100
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_task_is_unhealthy_from_its_panic_until_it_has_run_for_a_while() {
    let supervisor = Supervisor::default();
    tokio::spawn(supervisor.keep("task", std::future::pending));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        supervisor.reports(),
        [Report {
            name: "task",
            panics: 0,
            is_healthy: true
        }]
    );

    supervisor.plant_panic("task");
    sleep(PROBATION).await;
    assert_eq!(
        supervisor.reports(),
        [Report {
            name: "task",
            panics: 1,
            is_healthy: false
        }]
    );
    sleep(2 * FIRST_BACKOFF).await;
    assert_eq!(
        supervisor.reports(),
        [Report {
            name: "task",
            panics: 1,
            is_healthy: true
        }]
    );
}

#[tokio::test]
async fn a_panic_that_a_task_catches_is_counted_and_leaves_it_healthy() {
    let supervisor = Supervisor::default();
    supervisor
        .keep("task", || async { report_caught(&"a bug") })
        .await;
    assert_eq!(
        supervisor.reports(),
        [Report {
            name: "task",
            panics: 1,
            is_healthy: true
        }]
    );
}
