;;; pi-rpc-tests.el --- The client against the real server  -*- lexical-binding: t; -*-

;;; Commentary:

;; The tests share one chat and its scripted server, each in a new session.

;;; Code:

(require 'ert)
(require 'pi-rpc)

(defconst pi-rpc-tests--odd "\e[2J\a nul\0 é👍 %s\n-*- eval: (error \"Ran\") -*-")
(defconst pi-rpc-tests--flood (apply #'concat (make-list 20000 "é👍 x")))

(defun pi-rpc-tests--bash (command)
  "Return a reply that runs COMMAND."
  `(:toolCalls [(:name "bash" :arguments (:command ,command))]))

(defconst pi-rpc-tests--replies
  `(("Hello" :text "Good day.")
    ("Remember" :text "Noted.")
    ("Hand over" :toolCalls [(:name "agent" :arguments (:task "Errand" :name "Helper"))])
    ("Errand" :text "Chatter." ,@(pi-rpc-tests--bash "touch errand"))
    ("no errands" :text "Gave up.")
    ("Gave up." :text "Heard back.")
    ("Count" ,@(pi-rpc-tests--bash "seq 3"))
    ("Backwards" :text "Steered.")
    ("Touch" ,@(pi-rpc-tests--bash "touch touched"))
    ("not today" :text "Understood.")
    ("Be odd" :text ,pi-rpc-tests--odd)
    ("Reverse" ,@(pi-rpc-tests--bash "rm \u202e#x"))
    ("Flood" :text ,pi-rpc-tests--flood :chunkSize 4)
    ("Spill" ,@(pi-rpc-tests--bash "yes 0123456789 | head -c 10000000"))
    ("0123456789" :text "That was a lot.")
    ("Still there?" :text "Still here." :expect (:contains "Begin"))
    ("Begin" :text "Half a reply" :gateAfterText "never"))
  "Pairs of a text in the model's last message and the reply to it.")

(defvar pi-rpc-tests--command
  (list "pi-rpc" "--tools=+agent" "--scripted-model"
        (let ((coding-system-for-write 'utf-8))
          (make-temp-file
           "script" nil ".json"
           (json-encode
            (vconcat (mapcar (lambda (pair)
                               `(:when (:lastMessageContains ,(car pair)) :repeat t ,@(cdr pair)))
                             pi-rpc-tests--replies)))))))

(defvar pi-rpc-tests--project (file-name-as-directory (make-temp-file "project" t)))

;; A server that outlived Emacs would write to a folder that is being removed.
(add-hook 'kill-emacs-hook (lambda () (mapc #'delete-process (process-list))))

(defun pi-rpc-tests--transcript ()
  "Return the chat's transcript, without the note that the model is scripted."
  (string-trim-left (buffer-substring-no-properties (point-min) pi-rpc--end)
                    ".*scripted.*\n*"))

(defun pi-rpc-tests--input ()
  "Return the chat's input."
  (buffer-substring-no-properties pi-rpc--input (point-max)))

(defmacro pi-rpc-tests--wait (condition)
  "Let the server talk until CONDITION is true."
  `(let ((deadline (+ (float-time) 120)))
     (while (not ,condition)
       (when (> (float-time) deadline)
         (ert-fail (list ',condition (string-limit (buffer-string) 2000 t))))
       (accept-process-output nil 0.05))))

(defun pi-rpc-tests--shows (text)
  "Wait until the transcript has TEXT."
  (pi-rpc-tests--wait (string-search text (pi-rpc-tests--transcript))))

(defun pi-rpc-tests--ends-with (text)
  "Wait until the transcript has TEXT and the run is over."
  (pi-rpc-tests--shows text)
  (pi-rpc-tests--wait (equal pi-rpc--phase "idle")))

(defun pi-rpc-tests--send (text)
  "Type TEXT and press RET."
  (goto-char (point-max))
  (insert text)
  (call-interactively (key-binding (kbd "RET"))))

(defun pi-rpc-tests--new-session ()
  "Start a session, and wait until it is drawn."
  (pi-rpc-tests--wait pi-rpc--phase)
  (let ((before pi-rpc--session-file))
    (pi-rpc-new)
    (pi-rpc-tests--wait (not (equal before pi-rpc--session-file)))))

(defmacro pi-rpc-tests--in-chat (&rest body)
  "Run BODY in the shared chat, in a new session."
  `(let ((pi-rpc-command pi-rpc-tests--command))
     (with-temp-buffer
       (setq default-directory pi-rpc-tests--project)
       (pi-rpc)
       (delete-region pi-rpc--input (point-max))
       (pi-rpc-tests--new-session)
       ,@body)))

(ert-deftest pi-rpc-answers-a-prompt ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Hello")
   (pi-rpc-tests--ends-with "Good day.")
   (should (equal (pi-rpc-tests--transcript) "> Hello\n\nGood day."))
   (goto-char (point-min))
   (should-error (insert "x") :type 'text-read-only)))

(ert-deftest pi-rpc-shows-a-child-only-as-a-call-and-names-it-in-an-approval ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Hand over")
   (pi-rpc-tests--shows "Allow [Helper] touch errand?")
   (pi-rpc-deny "no errands")
   (pi-rpc-tests--ends-with "Heard back.")
   (should-not (string-search "Chatter" (pi-rpc-tests--transcript)))))

(ert-deftest pi-rpc-steers-while-an-approval-waits ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Count")
   (pi-rpc-tests--shows "command: seq 3")
   (pi-rpc-tests--send "Backwards")
   (pi-rpc-tests--wait (string-search "1 queued" (pi-rpc--header)))
   (pi-rpc-tests--shows "With a prefix argument, you allow this exact command.")
   (pi-rpc-allow)
   (pi-rpc-tests--ends-with "1\n2\n3\n\n> Backwards\n\nSteered.")
   (pi-rpc--request :session/snapshot nil #'pi-rpc--draw-snapshot)
   (pi-rpc-tests--shows "> Count\n\n* seq 3\n\nbash: 1\n2\n3")))

(ert-deftest pi-rpc-gives-the-model-the-reason-for-a-denial ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Touch")
   (pi-rpc-tests--shows "Allow")
   (pi-rpc-deny "not today")
   (pi-rpc-tests--ends-with "Understood.")
   (should-not (file-exists-p "touched"))))

(ert-deftest pi-rpc-abort-withdraws-the-approval-and-hands-input-back-once ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Touch")
   (pi-rpc-tests--shows "Allow")
   (mapc #'pi-rpc-tests--send '("First" "Second"))
   (pi-rpc-tests--wait (string-search "2 queued" (pi-rpc--header)))
   (insert "Draft")
   (pi-rpc-abort)
   (pi-rpc-tests--ends-with "Stopped.")
   (should-error (pi-rpc-allow) :type 'user-error)
   (pi-rpc-tests--new-session)
   (should (equal (pi-rpc-tests--input) "First\n\nSecond\n\nDraft"))))

(ert-deftest pi-rpc-abort-hands-back-input-that-waits-for-no-run ()
  (pi-rpc-tests--in-chat
   (pi-rpc--request :session/bash '(:command "tail -f /dev/null"))
   (pi-rpc-tests--wait (equal pi-rpc--phase "shell"))
   (pi-rpc-tests--send "Behind")
   (pi-rpc-tests--wait (string-search "1 queued" (pi-rpc--header)))
   (pi-rpc-abort)
   (pi-rpc-tests--wait (equal (pi-rpc-tests--input) "Behind"))))

(ert-deftest pi-rpc-resumes-a-chosen-session ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Remember")
   (pi-rpc-tests--ends-with "Noted.")
   (pi-rpc-tests--new-session)
   (should (equal (pi-rpc-tests--transcript) ""))
   (let ((completing-read-function
          (lambda (_prompt choices &rest _)
            (seq-find (lambda (label) (string-search "Remember" label))
                      (all-completions "" choices)))))
     (pi-rpc-resume))
   (pi-rpc-tests--shows "> Remember\n\nNoted.")))

(ert-deftest pi-rpc-keeps-control-characters-as-text ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Be odd")
   (pi-rpc-tests--ends-with pi-rpc-tests--odd)))

(ert-deftest pi-rpc-spells-out-what-would-reorder-a-command ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Reverse")
   (pi-rpc-tests--shows "command: rm \\u202e#x")
   (pi-rpc-abort)
   (pi-rpc-tests--ends-with "Stopped.")))

(ert-deftest pi-rpc-draws-20000-deltas-whole ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Flood")
   (pi-rpc-tests--ends-with "é👍")
   (should (equal (string-replace "\n" "" (pi-rpc-tests--transcript))
                  (concat "> Flood" pi-rpc-tests--flood)))))

(ert-deftest pi-rpc-caps-10-mb-of-output ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Spill")
   (pi-rpc-tests--shows "Allow")
   (pi-rpc-allow)
   (pi-rpc-tests--ends-with "That was a lot.")
   (should (< (buffer-size) 2000))))

(ert-deftest pi-rpc-resumes-after-a-crash ()
  (pi-rpc-tests--in-chat
   (pi-rpc-tests--send "Begin")
   (pi-rpc-tests--shows "Half a reply")
   (pi-rpc-tests--send "Still there?")
   (pi-rpc-tests--wait (string-search "1 queued" (pi-rpc--header)))
   (kill-process (jsonrpc--process pi-rpc--connection))
   (pi-rpc-tests--shows "Send a message to resume the session.")
   (should (equal (pi-rpc-tests--input) "Still there?"))
   (let ((pi-rpc-command (append pi-rpc-command '("--continue"))))
     (pi-rpc-send))
   (pi-rpc-tests--ends-with "Still here.")
   (should (string-prefix-p "> Begin" (pi-rpc-tests--transcript)))))

(ert-deftest pi-rpc-names-a-missing-executable-and-keeps-the-message ()
  (with-temp-buffer
    (pi-rpc-mode)
    (let* ((pi-rpc-command '("no-such-pi-rpc"))
           (problem (should-error (pi-rpc-tests--send "Hello") :type 'user-error)))
      (should (string-search "Cannot find no-such-pi-rpc.  Install" (cadr problem)))
      (should (equal (pi-rpc-tests--input) "Hello")))))

(ert-deftest pi-rpc-names-a-missing-key-and-keeps-the-message ()
  (with-temp-buffer
    (setq default-directory pi-rpc-tests--project)
    (pi-rpc-mode)
    (let ((pi-rpc-command '("pi-rpc" "--model" "anthropic/claude-sonnet-4-5")))
      (pi-rpc-tests--send "Hello"))
    (pi-rpc-tests--shows "ANTHROPIC_API_KEY")
    (should (equal (pi-rpc-tests--input) "Hello"))))

(ert-deftest pi-rpc-names-a-bad-flag-and-keeps-the-message ()
  (with-temp-buffer
    (pi-rpc-mode)
    (let ((pi-rpc-command '("pi-rpc" "--no-such-flag")))
      (pi-rpc-tests--send "Hello"))
    (should (equal (pi-rpc--header) "Starting pi-rpc"))
    (pi-rpc-tests--shows "Check `pi-rpc-command'")
    (should (string-search "--no-such-flag" (buffer-string)))
    (should (equal (pi-rpc-tests--input) "Hello"))))

(ert-deftest pi-rpc-ends-a-server-that-refuses-to-initialize ()
  (with-temp-buffer
    (pi-rpc-mode)
    (let ((pi-rpc-command '("pi-rpc" "--provider=nope" "--model=x")))
      (pi-rpc-tests--send "Hello"))
    (pi-rpc-tests--shows "Check `pi-rpc-command'")
    (should (string-search "There is no model 'nope/x'" (buffer-string)))
    (should (equal (pi-rpc-tests--input) "Hello"))))

(ert-deftest pi-rpc-goes-on-without-a-session-that-cannot-be-opened ()
  (with-temp-buffer
    (setq default-directory pi-rpc-tests--project)
    (pi-rpc-mode)
    (let ((pi-rpc-command (append pi-rpc-tests--command '("--session" "nope"))))
      (pi-rpc-tests--send "Hello"))
    (pi-rpc-tests--ends-with "Good day.")
    (should (string-search "There is no session 'nope'" (buffer-string)))))

;;; pi-rpc-tests.el ends here
