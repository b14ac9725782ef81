" Enough Markdown for a chat. Unlike a parser's, its cost does not grow with the buffer.
if exists("b:current_syntax")
  finish
endif

syntax match piHeading /^#\+ .*/
syntax match piBullet /^\s*\%([-*+]\|\d\+\.\)\ze /
syntax match piStrong /\*\*[^*]\+\*\*/
syntax match piCode /`[^`]\+`/
" A fence that the model left open ends where its reply does.
syntax region piCode start=/^\s*```/ end=/^\s*```$/ end=/^\ze[❯○●✗] /
syntax match piLink /\[[^][]\+\]([^() ]\+)/
syntax match piUser /^❯ .*/
syntax match piTool /^[○●] .*/
syntax match piError /^✗ .*/
syntax match piNote /^[·│] .*/
syntax region piDiff start=/^│ @@ / end=/^\%(│\)\@!/ contains=piNote,piAdded,piRemoved
syntax match piAdded /^│ +.*/ contained
syntax match piRemoved /^│ -.*/ contained
syntax sync minlines=200 maxlines=200

highlight default link piHeading Title
highlight default link piBullet Special
highlight default link piStrong @markup.strong
highlight default link piCode String
highlight default link piUser Identifier
highlight default link piTool Function
highlight default link piError DiagnosticError
highlight default link piNote Comment
highlight default link piLink Underlined
highlight default link piRunning DiagnosticInfo
highlight default link piAdded Added
highlight default link piRemoved Removed

let b:current_syntax = "pichat"
lua require("pi.colours").reload()
