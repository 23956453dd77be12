<?php
// A login with PHP's own sessions, which changes the session id as the manual advises.

$db = new PDO('sqlite:' . getenv('DATABASE'));
$db->exec('CREATE TABLE IF NOT EXISTS logins (user TEXT)');

switch ($_SERVER['REQUEST_METHOD'] . ' ' . parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH)) {
case 'GET /login':
    session_start();
    echo '<!doctype html><form method=post><input name=username><input name=password type=password>';
    echo '<button id=send>Log in</button></form>';
    break;
case 'POST /login':
    session_start();
    if (!hash_equals(getenv('PASSWORD'), $_POST['password'])) {
        exit('Wrong password');
    }
    session_regenerate_id(true);
    $_SESSION['user'] = $_POST['username'];
    $db->prepare('INSERT INTO logins VALUES (?)')->execute([$_POST['username']]);
    header('Location: /account');
    break;
case 'GET /account':
    session_start();
    if (isset($_SESSION['user'])) {
        echo '<!doctype html><h1>Logged in as ', htmlspecialchars($_SESSION['user']), '</h1>';
    } else {
        header('Location: /login');
    }
    break;
case 'GET /count':
    $count = $db->prepare('SELECT count(*) FROM logins WHERE user = ?');
    $count->execute([$_GET['name']]);
    exit((string) $count->fetchColumn());
default:
    http_response_code(404);
}

// X-Delay makes a request slow by so many milliseconds.
usleep(1000 * (int) ($_SERVER['HTTP_X_DELAY'] ?? 0));
