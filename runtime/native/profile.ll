; Notes when each step of a program begins, while profile.py has given it a buffer.

%Note = type {
  i64,      ; 0 the thread
  i64,      ; 1 the rank's position among all
  [2 x i64], ; 2 the time
  [64 x i8] ; 3 the step's name, or empty if one only ends
}

; The notes, their number so far, and the most that fit.
@mw_notes = global { ptr, i64, i64 } zeroinitializer


define void @mw_note_step(ptr %context, ptr %name) {
entry:
  %notes = load atomic ptr, ptr @mw_notes acquire, align 8
  %wanted = icmp ne ptr %notes, null
  br i1 %wanted, label %claim, label %done
claim:
  %count.address = getelementptr i64, ptr @mw_notes, i64 1
  %most.address = getelementptr i64, ptr @mw_notes, i64 2
  %number = atomicrmw add ptr %count.address, i64 1 monotonic
  %most = load i64, ptr %most.address
  %fits = icmp slt i64 %number, %most
  br i1 %fits, label %note, label %done
note:
  %record = getelementptr %Note, ptr %notes, i64 %number
  %position.from = getelementptr %Context, ptr %context, i32 0, i32 14
  %position.to = getelementptr %Note, ptr %record, i32 0, i32 1
  %time = getelementptr %Note, ptr %record, i32 0, i32 2
  %thread = call i64 @pthread_self()
  %position = load i64, ptr %position.from
  store i64 %thread, ptr %record
  store i64 %position, ptr %position.to
  call i32 @clock_gettime(i32 1, ptr %time) ; CLOCK_MONOTONIC
  %named = icmp ne ptr %name, null
  br i1 %named, label %copy, label %done
copy:
  %name.to = getelementptr %Note, ptr %record, i32 0, i32 3
  call void @llvm.memcpy.p0.p0.i64(ptr %name.to, ptr %name, i64 64, i1 false)
  br label %done
done:
  ret void
}
