;;; pi-rpc.el --- Chat with the pi-rpc coding agent  -*- lexical-binding: t; -*-

;; Version: 0.1.0
;; Package-Requires: ((emacs "28.1"))
;; Keywords: tools

;;; Commentary:

;; M-x pi-rpc opens a chat about the current project.  Type at the
;; bottom and press RET.  A message sent during a run steers it.
;;
;; This file is also the worked example of a minimal client.  Read it
;; from the top: it draws text, turns events into text, connects,
;; answers approvals, and ends with the commands.

;;; Code:

(require 'cl-lib)
(require 'json)
(require 'jsonrpc)
(require 'project)
(require 'subr-x)

(defgroup pi-rpc nil
  "Chat with the pi-rpc coding agent."
  :group 'tools)

(defcustom pi-rpc-command '("pi-rpc")
  "The server's program and its arguments."
  :type '(repeat string))

(defconst pi-rpc--output-limit 600
  "How many characters of a tool's result are shown.")

(defconst pi-rpc--line-limit 4000
  "The length past which a streamed line is broken, to keep redisplay fast.")

;; Each chat buffer has a server of its own.
(defvar-local pi-rpc--connection nil "The connection, while a server runs.")
(defvar-local pi-rpc--session-file nil "The session's file, to resume it from.")
(defvar-local pi-rpc--phase nil "What the session is doing.")
(defvar-local pi-rpc--queue nil "The messages that wait to be delivered.")
(defvar-local pi-rpc--returned nil "The ids of the queued messages that came back.")
(defvar-local pi-rpc--question nil "The id of the approval that awaits the user.")
(defvar-local pi-rpc--others nil "The ids of open sessions that are not shown, such as children.")
(defvar-local pi-rpc--end nil "Marker at the end of the transcript.")
(defvar-local pi-rpc--input nil "Marker at the start of the user's input.")

;;;; The buffer: a read-only transcript, a prompt, and the input

(defun pi-rpc--read-only (text &optional face)
  "Return TEXT in FACE, made read-only."
  (propertize text 'font-lock-face face 'read-only t 'front-sticky t 'rear-nonsticky t))

(defun pi-rpc--insert (text &optional face)
  "Add TEXT to the transcript in FACE."
  ;; Emacs obeys these characters, so a command could be made to look like another.
  (setq text (replace-regexp-in-string
              "[\u202a-\u202e\u2066-\u2069]"
              (lambda (found) (format "\\u%x" (string-to-char found))) text t t))
  (let ((inhibit-read-only t))
    (save-excursion
      (goto-char pi-rpc--end)
      (when (> (- (point) (line-beginning-position)) pi-rpc--line-limit)
        (setq text (concat "\n" text)))
      (insert (pi-rpc--read-only text face))))
  ;; The input has moved, so the positions that undo recorded are wrong.
  (setq buffer-undo-list nil))

(defun pi-rpc--paragraph (text &optional face)
  "Start a paragraph of the transcript with TEXT in FACE."
  (pi-rpc--insert (concat (if (= pi-rpc--end 1) "" "\n\n") text) face))

(defun pi-rpc--restore (text)
  "Put TEXT, which was not delivered, before what has been typed since."
  (let ((typed (delete-and-extract-region pi-rpc--input (point-max))))
    (goto-char (point-max))
    (insert text (if (string-empty-p typed) "" "\n\n") typed)))

(defun pi-rpc--take-back (items)
  "Return the queued ITEMS to the input, unless they are back already.
Those that we took back at a crash come again when the session resumes."
  (seq-doseq (item (reverse items))
    (unless (member (plist-get item :id) pi-rpc--returned)
      (push (plist-get item :id) pi-rpc--returned)
      (pi-rpc--restore (plist-get item :text)))))

;;;; Messages and events

(defun pi-rpc--text (content)
  "Return the text of CONTENT, a string or a vector of blocks."
  (if (stringp content)
      content
    (string-join (delq nil (mapcar (lambda (block) (plist-get block :text)) content))
                 "\n")))

(defun pi-rpc--draw-call (call)
  "Add the title of the tool CALL to the transcript."
  (pi-rpc--paragraph (concat "* " (plist-get call :title)) 'font-lock-function-name-face))

(defun pi-rpc--draw-message (message)
  "Add the whole of MESSAGE to the transcript."
  (let ((text (string-trim-right (pi-rpc--text (plist-get message :content)))))
    (pcase (plist-get message :role)
      ("user" (pi-rpc--paragraph (concat "> " text) 'bold))
      ("assistant" (unless (string-empty-p text) (pi-rpc--paragraph text)))
      ("toolResult"
       (pi-rpc--paragraph
        (concat (plist-get message :toolName) ": "
                (string-limit text pi-rpc--output-limit)
                (and (> (length text) pi-rpc--output-limit) "…"))
        (if (eq (plist-get message :isError) t) 'error 'shadow)))
      ((or "compactionSummary" "branchSummary")
       (pi-rpc--paragraph (plist-get message :summary) 'shadow)))))

(cl-defun pi-rpc--draw-snapshot ((&key state messages toolCalls &allow-other-keys))
  "Replace the transcript with the MESSAGES of the session that is in STATE.
TOOLCALLS describes the calls in them, in order."
  (let ((inhibit-read-only t))
    (delete-region (point-min) pi-rpc--end))
  (setq pi-rpc--session-file (plist-get state :sessionFile)
        pi-rpc--phase (plist-get state :phase))
  (seq-doseq (diagnostic (plist-get state :diagnostics))
    (pi-rpc--paragraph (plist-get diagnostic :message) 'warning))
  (let ((calls (append toolCalls nil)))
    (seq-doseq (message messages)
      (pi-rpc--draw-message message)
      (when (equal (plist-get message :role) "assistant")
        (seq-doseq (block (plist-get message :content))
          (when (equal (plist-get block :type) "toolCall")
            (pi-rpc--draw-call (pop calls))))))))

(defun pi-rpc--on-event (event)
  "Show EVENT, unless it is of a type that we do not know."
  (cl-flet ((field (&rest keys) (seq-reduce #'plist-get keys event)))
    (pcase (field :type)
      ("message_update"
       (pcase (field :assistantMessageEvent :type)
         ("text_start" (pi-rpc--paragraph ""))
         ("text_delta" (pi-rpc--insert (field :assistantMessageEvent :delta)))))
      ("message_end"
       ;; A reply has been drawn from its deltas.  Other messages have none.
       (unless (equal (field :message :role) "assistant")
         (pi-rpc--draw-message (field :message))))
      ("tool_execution_start" (pi-rpc--draw-call event))
      ("phase_changed" (setq pi-rpc--phase (field :phase)))
      ("queue_update" (setq pi-rpc--queue (field :items)))
      ("auto_retry_start"
       (pi-rpc--paragraph (concat (field :errorMessage) "  Trying again.") 'warning))
      ((or "diagnostic" "notice") (pi-rpc--paragraph (field :message) 'warning))
      ;; Every run ends in this event.  A model's failure is no JSON-RPC error.
      ("agent_settled"
       (pcase (field :outcome)
         ("error" (pi-rpc--paragraph (field :error :message) 'error))
         ("aborted" (pi-rpc--paragraph "Stopped." 'shadow))))
      ("input_returned" (pi-rpc--take-back (field :items))))))

;;;; The connection

(defun pi-rpc--in-chat (function)
  "Wrap FUNCTION to run in this buffer, if that still lives."
  (let ((buffer (current-buffer)))
    (lambda (&rest args)
      (when (buffer-live-p buffer)
        (with-current-buffer buffer
          (force-mode-line-update)
          (apply function args))))))

(defun pi-rpc--request (method params &optional on-result on-error)
  "Send METHOD with PARAMS, starting a server if there is none.
Call ON-RESULT with the result, or show the error and call ON-ERROR."
  (unless pi-rpc--connection (pi-rpc--connect))
  (jsonrpc-async-request
   pi-rpc--connection method params
   :timeout nil                 ; By default, answers after 10 s are dropped.
   :success-fn (pi-rpc--in-chat (or on-result #'ignore))
   :error-fn (pi-rpc--in-chat
              (lambda (problem)
                (pi-rpc--paragraph (plist-get problem :message) 'error)
                (when on-error (funcall on-error))))))

(defun pi-rpc--on-notification (_connection method params)
  "Handle the notification METHOD with PARAMS."
  (pcase method
    ('session/event
     (let ((id (plist-get params :sessionId))
           (event (plist-get params :event)))
       (cond ((equal (plist-get event :type) "session_open") (push id pi-rpc--others))
             ((not (member id pi-rpc--others)) (pi-rpc--on-event event))
             ((equal (plist-get event :type) "session_shutdown")
              (setq pi-rpc--others (delete id pi-rpc--others))))))
    ;; The run was aborted, so the question is withdrawn.
    ('$/cancelRequest
     (when (equal (plist-get params :id) pi-rpc--question)
       (setq pi-rpc--question nil)))))

(defun pi-rpc--on-exit (connection)
  "Say that the server of CONNECTION has ended, and how to go on."
  (pi-rpc--take-back pi-rpc--queue)
  (setq pi-rpc--connection nil pi-rpc--phase nil pi-rpc--queue nil pi-rpc--question nil
        pi-rpc--others nil)
  (when-let* ((log (jsonrpc-stderr-buffer connection))
              ((buffer-live-p log))
              ((> (buffer-size log) 0)))
    (pi-rpc--paragraph
     (string-limit (with-current-buffer log (buffer-string)) pi-rpc--output-limit t)
     'shadow))
  (pi-rpc--paragraph (if pi-rpc--session-file
                         "pi-rpc ended.  Send a message to resume the session."
                       "pi-rpc ended.  Check `pi-rpc-command', then send a message.")
                     'error))

(defun pi-rpc--allow-nul (filter &rest args)
  "Call FILTER with ARGS, parsing JSON that has a NUL in Lisp.
The fast parser of Emacs 28 refuses it, so whole events would be lost."
  (cl-letf* ((fast (symbol-function 'jsonrpc--json-read))
             ((symbol-function 'jsonrpc--json-read)
              (lambda ()
                (if (save-excursion (search-forward "\\u0000" nil t))
                    (let ((json-object-type 'plist)) (json-read))
                  (funcall fast)))))
    (apply filter args)))

(defun pi-rpc--connect ()
  "Start a server, and resume the session that this buffer had."
  (unless (executable-find (car pi-rpc-command))
    (user-error "Cannot find %s.  Install pi-rpc, or set `pi-rpc-command' to its path"
                (car pi-rpc-command)))
  (let* ((name (symbol-name (gensym "pi-rpc-")))
         (command (if pi-rpc--session-file
                      `(,@(remove "--continue" pi-rpc-command) "--session" ,pi-rpc--session-file)
                    pi-rpc-command))
         (process (make-process
                   :name name :command command :noquery t
                   :connection-type 'pipe :coding 'utf-8-emacs-unix
                   ;; jsonrpc.el looks for a buffer of this name.
                   :stderr (get-buffer-create (format "*%s stderr*" name)))))
    (setq pi-rpc--connection
          (apply #'jsonrpc-process-connection
                 :name name :process process
                 :notification-dispatcher (pi-rpc--in-chat #'pi-rpc--on-notification)
                 :request-dispatcher (pi-rpc--in-chat #'pi-rpc--on-request)
                 :on-shutdown (pi-rpc--in-chat #'pi-rpc--on-exit)
                 ;; Logging each event would cost more than drawing it.
                 (if (< emacs-major-version 30)
                     '(:events-buffer-scrollback-size 0)
                   '(:events-buffer-config (:size 0)))))
    (when (< emacs-major-version 29)
      (add-function :around (process-filter process) #'pi-rpc--allow-nul)))
  ;; Requests take effect in order, so none has to wait for another's answer.
  (pi-rpc--request :initialize '(:initializationOptions
                                 (:approvals t :handBack t :fallBackToNewSession t
                                  :mute ["tool_execution_update"]))
                   nil #'pi-rpc--disconnect)
  (pi-rpc--redraw))

(defun pi-rpc--redraw (&rest _)
  "Draw the current session, with its messages from before any compaction."
  (pi-rpc--request :session/snapshot '(:history t) #'pi-rpc--draw-snapshot))

(defun pi-rpc--disconnect ()
  "Ask the server to close the session and exit."
  (when (and pi-rpc--connection (jsonrpc-running-p pi-rpc--connection))
    (pi-rpc--request :shutdown nil)
    (jsonrpc-notify pi-rpc--connection :exit nil)))

;;;; Approvals

(defun pi-rpc--on-request (_connection _method params)
  "Show the call in PARAMS.  Approvals are the only requests that we declared."
  (pi-rpc--paragraph
   (format "Allow %s?" (plist-get params (if (plist-get params :parent) :title :toolName)))
   'warning)
  (if-let* ((patch (plist-get params :patch)))
      (dolist (line (split-string (string-trim-right patch "\n") "\n"))
        (pi-rpc--insert (concat "\n" line)
                        (pcase (string-to-char line) (?+ 'success) (?- 'error))))
    (cl-loop for (key value) on (plist-get params :args) by #'cddr
             do (pi-rpc--insert (format "\n%s: %s" (substring (symbol-name key) 1) value))))
  (when-let* ((caution (plist-get params :caution)))
    (pi-rpc--insert (concat "\n" caution) 'warning))
  (when-let* ((always (plist-get params :always)))
    (pi-rpc--insert (format "\nWith a prefix argument, you allow %s." always) 'shadow))
  (display-buffer (current-buffer))
  (setq pi-rpc--question (plist-get params :questionId))
  ;; To wait for the user here would block Emacs.
  '(:later t))

(defun pi-rpc--decide (&rest answer)
  "Send ANSWER to the open question."
  (unless pi-rpc--question (user-error "Nothing waits for approval"))
  (pi-rpc--request :question/answer (list :questionId pi-rpc--question :answer answer))
  (setq pi-rpc--question nil))

;;;; Commands

(defun pi-rpc-allow (&optional always)
  "Let the call run.
With prefix argument ALWAYS, also allow the later calls that the question names."
  (interactive "P" pi-rpc-mode)
  (pi-rpc--decide :decision (if always "allowAlways" "allow")))

(defun pi-rpc-deny (&optional reason)
  "Refuse the call.  With a prefix argument, read a REASON for the model."
  (interactive (list (and current-prefix-arg (read-string "Reason: "))) pi-rpc-mode)
  (pi-rpc--decide :decision "deny" :reason reason))

(defun pi-rpc-send ()
  "Send the input.  During a run, it steers the agent."
  (interactive nil pi-rpc-mode)
  (let ((text (buffer-substring-no-properties pi-rpc--input (point-max))))
    (when (string-blank-p text) (user-error "Type a message first"))
    ;; The answer only accepts the prompt.  The run comes as events.
    (pi-rpc--request :session/prompt (list :text text :streamingBehavior "steer")
                     nil (lambda () (pi-rpc--restore text)))
    (delete-region pi-rpc--input (point-max))))

(defun pi-rpc-abort ()
  "Stop the run.  Messages that were not delivered return to the input."
  (interactive nil pi-rpc-mode)
  (pi-rpc--request :session/abort nil))

(defun pi-rpc-new ()
  "Start a new session."
  (interactive nil pi-rpc-mode)
  (pi-rpc--request :session/new nil #'pi-rpc--redraw))

(defun pi-rpc-resume ()
  "Choose one of this project's stored sessions, and go on with it."
  (interactive nil pi-rpc-mode)
  (unless pi-rpc--connection (pi-rpc--connect))
  (let* ((listed (jsonrpc-request pi-rpc--connection :session/list nil :timeout 60))
         (choices
          (cl-loop for session across (plist-get listed :sessions)
                   for number from 1
                   for title = (or (plist-get session :name) (plist-get session :firstMessage))
                   unless (eq (plist-get session :open) t)
                   collect (cons (format "%02d  %.10s  %.60s" number (plist-get session :modified)
                                         (string-clean-whitespace title))
                                 (plist-get session :path)))))
    (unless choices (user-error "This project has no other sessions"))
    (when-let* ((choice (assoc (completing-read "Resume: " choices nil t) choices)))
      (pi-rpc--request :session/resume (list :session (cdr choice)) #'pi-rpc--redraw))))

(defun pi-rpc--header ()
  "Return the header line: what the agent is doing, and the keys for it."
  (substitute-command-keys
   (concat
    (cond (pi-rpc--question "Approval needed: \\[pi-rpc-allow] allows, \\[pi-rpc-deny] denies")
          ((and pi-rpc--connection (not pi-rpc--phase)) "Starting pi-rpc")
          ((member pi-rpc--phase '(nil "idle"))
           "\\[pi-rpc-send] sends, \\[pi-rpc-resume] resumes a session")
          (t "Working: \\[pi-rpc-send] steers, \\[pi-rpc-abort] stops"))
    (and (> (length pi-rpc--queue) 0) (format " (%d queued)" (length pi-rpc--queue))))))

(defvar pi-rpc-mode-map
  (let ((map (make-sparse-keymap)))
    (define-key map (kbd "RET") #'pi-rpc-send)
    (define-key map (kbd "C-j") #'newline)
    (define-key map (kbd "C-c C-k") #'pi-rpc-abort)
    (define-key map (kbd "C-c C-y") #'pi-rpc-allow)
    (define-key map (kbd "C-c C-n") #'pi-rpc-deny)
    (define-key map (kbd "C-c C-r") #'pi-rpc-resume)
    map)
  "Keymap for `pi-rpc-mode'.")

(define-derived-mode pi-rpc-mode nil "Pi"
  "Major mode for a chat with the pi-rpc coding agent."
  :interactive nil
  (setq header-line-format '(:eval (pi-rpc--header)))
  (setq-local scroll-conservatively 101
              bidi-paragraph-direction 'left-to-right)
  (visual-line-mode)
  (insert (pi-rpc--read-only "\n\npi> " 'minibuffer-prompt))
  (setq pi-rpc--end (copy-marker (point-min) t)
        pi-rpc--input (point-marker))
  (add-hook 'kill-buffer-hook #'pi-rpc--disconnect nil t))

;;;###autoload
(defun pi-rpc ()
  "Open the chat about the current project, or else the current directory."
  (interactive)
  (let* ((project (project-current))
         (root (if project (project-root project) default-directory)))
    (pop-to-buffer (format "*pi %s*" (abbreviate-file-name root)))
    (unless (derived-mode-p 'pi-rpc-mode)
      (setq default-directory root)
      (pi-rpc-mode))
    (unless pi-rpc--connection (pi-rpc--connect))))

(provide 'pi-rpc)
;;; pi-rpc.el ends here
